/* The leaf table unpacked, and the sums over it. */
#include "host.h"

typedef enum { SCALARS, DENSE_ROWS, SPARSE_ROWS } leaf_form;

struct leaf_table {
    leaf_form form;
    bool use_avx2;
    uint32_t n_trees, n_outputs, width;
    uint64_t *bias;
    uint32_t *tree_weight, *tree_output;
    uint64_t *values;         /* one for each scalar, or for each entry of a sparse row */
    uint32_t *start, *output; /* sparse rows */
    int32_t *dense;           /* narrow enough to multiply several at a time */
};

static bool fits_dense(const cfrf_model *model)
{
    const uint32_t bits = model->arrays[ENTRY_VALUE].width;
    return !COUNT(model, ENTRY_START) && !COUNT(model, ENTRY_OUTPUT) && bits <= 30 &&
           model->entry_floor >= -(1 << 30) && model->entry_floor <= 1 << 30 &&
           model->arrays[TREE_WEIGHT].width <= 31;
}

static void expand_rows(const cfrf_model *model, arena *memory, leaf_table *table)
{
    const uint32_t n_rows = count_leaf_rows(model), n_entries = COUNT(model, ENTRY_VALUE);
    table->form = table->width == 1 ? SCALARS : fits_dense(model) ? DENSE_ROWS : SPARSE_ROWS;
    if (table->form == SCALARS && (table->values = TAKE(memory, uint64_t, n_rows))) {
        for (uint32_t row = 0; row < n_rows; row++)
            if (entry_start(model, row) < entry_start(model, row + 1))
                table->values[row] = entry_value(model, entry_start(model, row));
    } else if (table->form == DENSE_ROWS && (table->dense = TAKE(memory, int32_t, n_entries))) {
        for (uint32_t entry = 0; entry < n_entries; entry++)
            table->dense[entry] = (int32_t)entry_value(model, entry);
    } else if ((table->values = TAKE(memory, uint64_t, n_entries)) &&
               (table->output = TAKE(memory, uint32_t, n_entries)) &&
               (table->start = TAKE(memory, uint32_t, n_rows + 1))) {
        for (uint32_t row = 0; row <= n_rows; row++)
            table->start[row] = entry_start(model, row);
        for (uint32_t entry = 0; entry < n_entries; entry++) {
            table->values[entry] = entry_value(model, entry);
            table->output[entry] = entry_output(model, entry);
        }
    }
}

leaf_table *leaves_expand(const cfrf_model *model, arena *memory, bool use_avx2)
{
    leaf_table *table = TAKE(memory, leaf_table, 1);
    if (!table || !(table->bias = TAKE(memory, uint64_t, model->n_outputs)) ||
        !(table->tree_weight = TAKE(memory, uint32_t, model->n_trees)) ||
        !(table->tree_output = TAKE(memory, uint32_t, model->n_trees)))
        return NULL;
    table->use_avx2 = use_avx2;
    table->n_trees = model->n_trees;
    table->n_outputs = model->n_outputs;
    table->width = model->leaf_width;
    for (uint32_t output = 0; output < model->n_outputs; output++)
        table->bias[output] = output_bias(model, output);
    for (uint32_t tree = 0; tree < model->n_trees; tree++) {
        table->tree_weight[tree] = tree_weight(model, tree);
        table->tree_output[tree] = get(model, TREE_OUTPUT, tree);
    }
    expand_rows(model, memory, table);
    return table;
}

void leaves_start(const leaf_table *table, size_t n_rows, uint64_t *totals)
{
    const size_t n_outputs = table->n_outputs;
    for (size_t output = 0; output < n_outputs; output++)
        totals[output] = table->bias[output];
    for (size_t i = n_outputs; i < n_rows * n_outputs; i++)
        totals[i] = totals[i - n_outputs];
}

ALWAYS_INLINE void add_leaf(const leaf_table *table, leaf_form form, uint32_t row, uint32_t weight,
                            uint64_t *restrict totals)
{
    if (form == SCALARS) {
        *totals += weight * table->values[row];
    } else if (form == DENSE_ROWS) {
        const int32_t *entries = table->dense + (size_t)row * table->width;
        for (size_t output = 0; output < table->width; output++)
            totals[output] += (uint64_t)((int64_t)(int32_t)weight * entries[output]);
    } else {
        for (uint32_t entry = table->start[row]; entry < table->start[row + 1]; entry++)
            totals[table->output[entry]] += weight * table->values[entry];
    }
}

/* `reached` holds a leaf for each tree of one row if `tree` is negative, else for each row. */
ALWAYS_INLINE void add_leaves(const leaf_table *table, leaf_form form, int64_t tree,
                              const uint32_t *reached, size_t count, uint64_t *restrict totals)
{
    if (tree < 0) {
        for (size_t i = 0; i < count; i++)
            add_leaf(table, form, reached[i], table->tree_weight[i], totals + table->tree_output[i]);
        return;
    }
    totals += table->tree_output[tree];
    for (size_t i = 0; i < count; i++)
        add_leaf(table, form, reached[i], table->tree_weight[tree], totals + i * table->n_outputs);
}

WITH_AVX2 static void add_dense_avx2(const leaf_table *table, int64_t tree, const uint32_t *reached,
                                     size_t count, uint64_t *restrict totals)
{
    add_leaves(table, DENSE_ROWS, tree, reached, count, totals);
}

static void add_any(const leaf_table *table, int64_t tree, const uint32_t *reached, size_t count,
                    uint64_t *restrict totals)
{
    if (table->form == SCALARS)
        add_leaves(table, SCALARS, tree, reached, count, totals);
    else if (table->form == SPARSE_ROWS)
        add_leaves(table, SPARSE_ROWS, tree, reached, count, totals);
    else if (table->use_avx2)
        add_dense_avx2(table, tree, reached, count, totals);
    else
        add_leaves(table, DENSE_ROWS, tree, reached, count, totals);
}

void leaves_add_forest(const leaf_table *table, const uint32_t *reached, uint64_t *totals)
{
    if (table->n_outputs > 1) {
        add_any(table, -1, reached, table->n_trees, totals);
        return;
    }
    uint64_t total = *totals;
    for (uint32_t tree = 0; tree < table->n_trees; tree++)
        total += table->tree_weight[tree] * table->values[reached[tree]];
    *totals = total;
}

void leaves_add_tree(const leaf_table *table, uint32_t tree, const uint32_t *reached,
                     size_t n_rows, uint64_t *totals)
{
    add_any(table, tree, reached, n_rows, totals);
}

void leaves_add_weighted(const leaf_table *table, uint32_t tree, const uint32_t *reached,
                         const float *weights, size_t n_leaves, double *vector)
{
    vector += table->tree_output[tree];
    for (size_t i = 0; i < n_leaves; i++) {
        const size_t row = reached[i];
        const double weight = weights[i];
        if (table->form == SCALARS)
            *vector += weight * (double)(int64_t)table->values[row];
        else if (table->form == DENSE_ROWS)
            for (size_t output = 0; output < table->width; output++)
                vector[output] += weight * table->dense[row * table->width + output];
        else
            for (uint32_t entry = table->start[row]; entry < table->start[row + 1]; entry++)
                vector[table->output[entry]] += weight * (double)(int64_t)table->values[entry];
    }
}
