/* Walk threshold and category trees several at a time, without a branch on any comparison, so that
 * their loads overlap. */
#include "thresholds.h"

enum { MAX_JUMP = UINT16_MAX, SHALLOW = 10 };

/* Lane i reads keys[slot * stride + i * shift]. */
ALWAYS_INLINE void walk_in_step(const node *nodes, const uint32_t *starts, size_t start_shift,
                                uint32_t depth, const uint32_t *keys, size_t stride, size_t shift,
                                uint32_t *reached)
{
    const node *at[LANES];
    EACH_LANE at[lane] = nodes + starts[lane * start_shift];
    /* Asking whether all have arrived costs more than a shallow tree's last steps. */
    for (uint32_t n_steps = depth <= SHALLOW ? depth : SHALLOW - 2; n_steps;) {
        for (; n_steps; n_steps--)
            EACH_LANE at[lane] +=
                (size_t)at[lane]->jump + (keys[at[lane]->slot * stride + lane * shift] > at[lane]->bound);
        uint32_t jumps = 0;
        if (depth > SHALLOW)
            EACH_LANE jumps |= at[lane]->jump;
        n_steps = jumps ? 2 : 0;
    }
    EACH_LANE reached[lane] = at[lane]->bound;
}

static void make_keys(const walker *base, const double *rows, size_t n_rows, void *scratch,
                      void *keys)
{
    (void)scratch;
    keys_make(&((const threshold_walker *)base)->keys, rows, n_rows, keys);
}

static void walk_forest(const walker *base, const void *keys, uint32_t *reached)
{
    const threshold_walker *self = (const threshold_walker *)base;
    for (uint32_t tree = 0; tree < self->n_trees; tree += LANES) {
        uint32_t depth = 0;
        EACH_LANE depth = self->depth[tree + lane] > depth ? self->depth[tree + lane] : depth;
        walk_in_step(self->nodes, self->root + tree, 1, depth, keys, 1, 0, reached + tree);
    }
}

static void walk_tree(const walker *base, uint32_t tree, const void *keys, size_t n_rows,
                      uint32_t *reached)
{
    const threshold_walker *self = (const threshold_walker *)base;
    for (size_t row = 0; row < n_rows; row += LANES)
        walk_in_step(self->nodes, self->root + tree, 0, self->depth[tree],
                     (const uint32_t *)keys + row * self->keys.n_slots, LANES, 1, reached + row);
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
        self->depth[tree] = level;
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
    const size_t n_padded = round_up(n_trees, LANES);
    threshold_walker *self = TAKE(memory, threshold_walker, 1);
    if (!self || !(self->nodes = TAKE(memory, node, n_nodes)) ||
        !(self->root = TAKE(memory, uint32_t, n_padded)) ||
        !(self->depth = TAKE(memory, uint32_t, n_padded)))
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
    for (size_t tree = n_trees; tree < n_padded; tree++)
        self->root[tree] = self->root[tree - 1], self->depth[tree] = self->depth[tree - 1];
    self->n_trees = n_trees;
    self->base = (walker){4 * (size_t)self->keys.n_slots, make_keys, walk_forest, walk_tree};
    return fits ? &self->base : NULL;
}
