/* Walk threshold and category trees several at a time, without a branch on any comparison, so that
 * their loads overlap. */
#include "thresholds.h"

/* Asking whether walks have arrived costs more than the last steps of a SHALLOW tree. */
enum { SHALLOW = 10, FIRST_TURN = 8, TREE_TURN = 6, ROW_TURN = 2 };

enum { MAX_JUMP = UINT16_MAX };

/* Move LANES walks down together. Walk i reads keys[slot * stride + i * shift]. */
ALWAYS_INLINE void descend(const node **at, uint32_t n_steps, const uint32_t *keys, size_t stride,
                           size_t shift)
{
    for (; n_steps; n_steps--)
        EACH_LANE {
            const uint32_t key = keys[at[lane]->slot * stride + lane * shift];
            at[lane] += (size_t)at[lane]->jump + (key > at[lane]->bound);
        }
}

static void make_keys(const walker *base, const double *rows, size_t n_rows, void *scratch,
                      void *keys)
{
    (void)scratch;
    keys_make(&((const threshold_walker *)base)->keys, rows, n_rows, keys);
}

static size_t drop_arrived(const node *nodes, const uint32_t *at, uint32_t *trees, size_t count)
{
    size_t n_left = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t tree = trees[i];
        trees[n_left] = tree;
        n_left += nodes[at[tree]].jump != 0;
    }
    return n_left;
}

/* All trees take a turn of a few steps, and those that have arrived drop out. */
static void walk_forest(const walker *base, uint32_t first, uint32_t count, const void *keys,
                        uint32_t *reached)
{
    const threshold_walker *self = (const threshold_walker *)base;
    const bool is_shallow = self->most_depth <= SHALLOW;
    const node *nodes = self->nodes, *at[LANES];
    for (size_t i = 0; i < count; i += LANES) {
        EACH_LANE at[lane] = nodes + self->root[first + (i + lane < count ? i + lane : i)];
        descend(at, is_shallow ? self->group_depth[(first + i) / LANES] : FIRST_TURN, keys, 1, 0);
        EACH_LANE reached[i + lane] = is_shallow ? at[lane]->bound : (uint32_t)(at[lane] - nodes);
    }
    if (is_shallow)
        return;
    uint32_t *unfinished = reached + count;
    for (uint32_t tree = 0; tree < count; tree++)
        unfinished[tree] = tree;
    for (size_t n_left = count; (n_left = drop_arrived(nodes, reached, unfinished, n_left));) {
        EACH_LANE unfinished[n_left + lane] = unfinished[n_left - 1];
        for (size_t i = 0; i < n_left; i += LANES) {
            EACH_LANE at[lane] = nodes + reached[unfinished[i + lane]];
            descend(at, TREE_TURN, keys, 1, 0);
            EACH_LANE reached[unfinished[i + lane]] = (uint32_t)(at[lane] - nodes);
        }
    }
    for (uint32_t tree = 0; tree < count; tree++)
        reached[tree] = nodes[reached[tree]].bound;
}

static void walk_tree(const walker *base, uint32_t tree, const void *keys, size_t n_rows,
                      uint32_t *reached)
{
    const threshold_walker *self = (const threshold_walker *)base;
    const uint32_t depth = self->depth[tree];
    for (size_t row = 0; row < n_rows; row += LANES) {
        const uint32_t *group = (const uint32_t *)keys + row * self->keys.n_slots;
        const node *at[LANES];
        EACH_LANE at[lane] = self->nodes + self->root[tree];
        for (uint32_t n_steps = depth <= SHALLOW ? depth : depth / 2; n_steps;) {
            uint32_t jumps = 0;
            descend(at, n_steps, group, LANES, 1);
            if (depth > SHALLOW)
                EACH_LANE jumps |= at[lane]->jump;
            n_steps = jumps ? ROW_TURN : 0;
        }
        EACH_LANE reached[row + lane] = at[lane]->bound;
    }
}

/* The image interleaves the trees level by level. Find each node's tree, and each tree's size. */
static void measure_trees(const cfrf_model *model, threshold_walker *self, uint32_t *tree_of,
                          uint32_t *size)
{
    uint32_t next_child = model->n_trees, level_end = model->n_trees, level = 0;
    for (uint32_t tree = 0; tree < model->n_trees; tree++)
        tree_of[tree] = tree;
    for (uint32_t i = 0; i < COUNT(model, IS_SPLIT); i++) {
        if (i == level_end)
            level++, level_end = next_child;
        const uint32_t tree = tree_of[i];
        size[tree]++;
        self->depth[tree] = self->group_depth[tree / LANES] = level;
        /* Written for a leaf too, to spare a branch; the next split overwrites it. */
        tree_of[next_child] = tree_of[next_child + 1] = tree;
        next_child += 2 * (uint32_t)is_split(model, i);
    }
}

static bool place_nodes(const cfrf_model *model, threshold_walker *self, const key_test *tests,
                        const uint32_t *tree_of, uint32_t *next_node, uint32_t *next_child)
{
    uint32_t start = 0, split = 0;
    for (uint32_t tree = 0; tree < model->n_trees; tree++) {
        const uint32_t size = next_node[tree];
        self->root[tree] = next_node[tree] = start;
        next_child[tree] = start + 1;
        start += size;
    }
    for (uint32_t i = 0; i < COUNT(model, IS_SPLIT); i++) {
        const uint32_t tree = tree_of[i], place = next_node[tree]++;
        if (!is_split(model, i)) {
            self->nodes[place].bound = get_index(model, LEAF_ROW, i - split);
            continue;
        }
        const key_test test = tests[get_index(model, SPLIT_TEST, split++)];
        const uint32_t jump = next_child[tree] - place;
        if (jump > MAX_JUMP)
            return false;
        self->nodes[place] = (node){test.bound, (uint16_t)test.slot, (uint16_t)jump};
        next_child[tree] += 2;
    }
    return true;
}

walker *thresholds_expand(const cfrf_model *model, arena *memory, bool by_rank)
{
    const uint32_t n_nodes = COUNT(model, IS_SPLIT), n_trees = model->n_trees;
    threshold_walker *self = TAKE(memory, threshold_walker, 1);
    if (!self || !(self->nodes = TAKE(memory, node, n_nodes)) ||
        !(self->root = TAKE(memory, uint32_t, n_trees + 1)) ||
        !(self->depth = TAKE(memory, uint32_t, n_trees)) ||
        !(self->group_depth = TAKE(memory, uint32_t, n_trees / LANES + 1)))
        return NULL;
    arena temporary = {0};
    key_test *tests = TAKE(&temporary, key_test, COUNT(model, TEST_OPERAND));
    uint32_t *tree_of = TAKE(&temporary, uint32_t, n_nodes + 2);
    uint32_t *cursors = TAKE(&temporary, uint32_t, 2 * n_trees);
    self->keys.ranks = by_rank || HAS(model, FLAG_FLOAT64);
    bool fits = !temporary.failed && keys_expand(model, memory, &self->keys, tests);
    if (fits) {
        measure_trees(model, self, tree_of, cursors);
        fits = place_nodes(model, self, tests, tree_of, cursors, cursors + n_trees);
    }
    arena_free(&temporary);
    self->root[n_trees] = n_nodes;
    self->n_trees = n_trees;
    self->most_depth = model->depth;
    self->base = (walker){4 * (size_t)self->keys.n_slots, make_keys, walk_forest, walk_tree};
    return fits ? &self->base : NULL;
}
