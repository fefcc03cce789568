/* One row through many trees of up to 64 leaves, after Lucchese et al.'s QuickScorer.
 *
 * A split that sends the row right rules out the leaves on its left, and the row's leaf is the
 * first that is left. A slot's splits are sorted by bound, so those that go right come first; what
 * they rule out in every tree is stored at intervals, and only the last few are applied singly. */
#include "thresholds.h"

#ifdef __GNUC__

enum { MAX_LEAVES = 64 };

/* What a slot and a step cost, in about a quarter of a cycle each. The fuzzer, whose models are
 * too small to come this way otherwise, sets the first to 0. */
#ifndef SLOT_COST
#define SLOT_COST 600
#endif
enum { SLOT_COST_A_TREE = 2, STEP_COST = 10 };

typedef struct {
    uint32_t slot, bound, tree;
    uint64_t stays; /* the leaves that a row which goes right can still reach */
} ruling;

typedef struct {
    uint32_t slot, count;
    const ruling *rulings;
    uint32_t end_key, *n_below; /* the rulings with a bound below each key, up to `end_key` */
    uint64_t *checkpoints; /* for every tree, after 0, 1, 2, ... intervals of rulings */
} slot_rulings;

typedef struct {
    walker base;
    const walker *plain;
    uint32_t n_trees, n_slots, interval_bits;
    slot_rulings *slots;
    uint32_t *first_leaf, *leaf_rows;
} mask_walker;

static void make_keys(const walker *base, const double *rows, size_t n_rows, void *scratch,
                      void *keys)
{
    const walker *plain = ((const mask_walker *)base)->plain;
    plain->make_keys(plain, rows, n_rows, scratch, keys);
}

ALWAYS_INLINE void rule_out(const walker *base, const uint32_t *keys, uint32_t *restrict reached)
{
    const mask_walker *self = (const mask_walker *)base;
    const size_t n_trees = self->n_trees;
    uint64_t *restrict left = (uint64_t *)(reached + round_up(n_trees, 2));
    memset(left, 0xFF, n_trees * sizeof *left);
    for (const slot_rulings *slot = self->slots; slot < self->slots + self->n_slots; slot++) {
        const uint32_t key = keys[slot->slot];
        const size_t n_right = slot->n_below[key < slot->end_key ? key : slot->end_key];
        const size_t n_intervals = n_right >> self->interval_bits;
        for (size_t tree = 0; tree < n_trees; tree++)
            left[tree] &= slot->checkpoints[n_intervals * n_trees + tree];
        for (size_t i = n_intervals << self->interval_bits; i < n_right; i++)
            left[slot->rulings[i].tree] &= slot->rulings[i].stays;
    }
    for (size_t tree = 0; tree < n_trees; tree++)
        reached[tree] = self->leaf_rows[self->first_leaf[tree] + __builtin_ctzll(left[tree])];
}

static void walk_forest(const walker *base, uint32_t first, uint32_t count,
                        const void *keys, uint32_t *reached)
{
    (void)first, (void)count;
    rule_out(base, keys, reached);
}

WITH_AVX2 static void walk_forest_avx2(const walker *base, uint32_t first, uint32_t count,
                                       const void *keys, uint32_t *reached)
{
    (void)first, (void)count;
    rule_out(base, keys, reached);
}

static bool list_rulings(mask_walker *self, const threshold_walker *plain, ruling *next)
{
    uint32_t n_leaves[2 * MAX_LEAVES], place[2 * MAX_LEAVES];
    for (uint32_t tree = 0; tree < self->n_trees; tree++) {
        const node *nodes = plain->nodes + plain->root[tree];
        const uint32_t n_nodes = plain->root[tree + 1] - plain->root[tree];
        if (n_nodes >= 2 * MAX_LEAVES)
            return false;
        order_leaves(nodes, n_nodes, n_leaves, place, self->leaf_rows + self->first_leaf[tree]);
        self->first_leaf[tree + 1] = self->first_leaf[tree] + n_leaves[0];
        for (uint32_t i = 0; i < n_nodes; i++)
            if (nodes[i].jump) {
                const uint64_t on_left = ((uint64_t)1 << n_leaves[i + nodes[i].jump]) - 1;
                *next++ = (ruling){nodes[i].slot, nodes[i].bound, tree, ~(on_left << place[i])};
            }
    }
    return true;
}

static int compare_rulings(const void *first, const void *second)
{
    const ruling *a = first, *b = second;
    return a->slot != b->slot ? (a->slot > b->slot) - (a->slot < b->slot)
                              : (a->bound > b->bound) - (a->bound < b->bound);
}

static void store_checkpoints(const mask_walker *self, arena *memory, slot_rulings *slot)
{
    const size_t n_trees = self->n_trees, n_intervals = slot->count >> self->interval_bits;
    slot->end_key = slot->rulings[slot->count - 1].bound + 1;
    slot->n_below = TAKE(memory, uint32_t, slot->end_key + 1);
    uint64_t *left = slot->checkpoints = TAKE(memory, uint64_t, (n_intervals + 2) * n_trees);
    if (memory->failed)
        return;
    memset(left, 0xFF, n_trees * sizeof *left);
    for (size_t i = 0; i < slot->count; i++) {
        if (i % ((size_t)1 << self->interval_bits) == 0)
            left = memcpy(left + n_trees, left, n_trees * sizeof *left);
        left[slot->rulings[i].tree] &= slot->rulings[i].stays;
        slot->n_below[slot->rulings[i].bound + 1]++;
    }
    for (uint32_t key = 1; key <= slot->end_key; key++)
        slot->n_below[key] += slot->n_below[key - 1];
}

static bool beats_walking(const mask_walker *self, const threshold_walker *plain)
{
    uint64_t n_steps = 0;
    for (uint32_t tree = 0; tree < self->n_trees; tree++)
        n_steps += plain->depth[tree];
    return self->n_slots * (SLOT_COST + SLOT_COST_A_TREE * (uint64_t)self->n_trees) <
           STEP_COST * n_steps;
}

walker *leaf_masks_expand(const cfrf_model *model, arena *memory, const walker *ranked,
                          bool use_avx2)
{
    const threshold_walker *plain = (const threshold_walker *)ranked;
    const uint32_t n_trees = model->n_trees, n_splits = model->n_splits;
    mask_walker *self = n_splits < MAX_LEAVES * n_trees ? TAKE(memory, mask_walker, 1) : NULL;
    ruling *rulings = self ? TAKE(memory, ruling, n_splits) : NULL;
    if (!rulings || !(self->slots = TAKE(memory, slot_rulings, plain->keys.n_slots)) ||
        !(self->first_leaf = TAKE(memory, uint32_t, n_trees + 1)) ||
        !(self->leaf_rows = TAKE(memory, uint32_t, n_splits + n_trees)))
        return NULL;
    self->n_trees = n_trees;
    if (!list_rulings(self, plain, rulings))
        return NULL;
    qsort(rulings, n_splits, sizeof *rulings, compare_rulings);
    for (uint32_t i = 0; i < n_splits; i++) {
        if (!i || rulings[i].slot != rulings[i - 1].slot)
            self->slots[self->n_slots++] =
                (slot_rulings){.slot = rulings[i].slot, .rulings = rulings + i};
        self->slots[self->n_slots - 1].count++;
    }
    if (!beats_walking(self, plain))
        return NULL;
    while (n_trees >> self->interval_bits > 8) /* at most 72 bytes of checkpoints a split */
        self->interval_bits++;
    for (uint32_t i = 0; i < self->n_slots; i++)
        store_checkpoints(self, memory, &self->slots[i]);
    self->plain = ranked;
    self->base = (walker){ranked->key_bytes, make_keys, use_avx2 ? walk_forest_avx2 : walk_forest,
                          NULL};
    return &self->base;
}

#else

walker *leaf_masks_expand(const cfrf_model *model, arena *memory, const walker *ranked,
                          bool use_avx2)
{
    (void)model, (void)memory, (void)ranked, (void)use_avx2;
    return NULL; /* this compiler has no portable way to find a lowest bit */
}

#endif
