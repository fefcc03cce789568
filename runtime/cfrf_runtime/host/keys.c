#include "keys.h"

enum { MAX_SLOTS = 1 << 16, MAX_SIDE_BYTES = 1 << 26, UNUSED = 0, USED = 1 };

static inline uint32_t rising_bits(float x)
{
    uint32_t bits;
    x += 0.0f; /* -0 is 0 */
    memcpy(&bits, &x, sizeof bits);
    return bits ^ ((uint32_t)((int32_t)bits >> 31) | 0x80000000u);
}

/* Count the thresholds below each x, with the searches in step and no branch on any comparison. */
ALWAYS_INLINE void find_ranks(const key_column *column, const double *x, size_t count,
                              uint32_t *ranks)
{
    size_t low[LANES] = {0};
    for (size_t left = column->count; left > 1; left -= left / 2) {
        const double *middle = column->thresholds + left / 2 - 1;
        for (size_t i = 0; i < count; i++)
            low[i] += (0 - (size_t)(middle[low[i]] < x[i])) & left / 2;
    }
    for (size_t i = 0; i < count; i++)
        ranks[i] = (uint32_t)low[i] + (column->thresholds[low[i]] < x[i]);
}

static int compare_doubles(const void *first, const void *second)
{
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

static void sort_distinct(key_column *column)
{
    uint32_t n_distinct = 1;
    qsort(column->thresholds, column->count, sizeof(double), compare_doubles);
    for (uint32_t i = 1; i < column->count; i++)
        if (column->thresholds[i] > column->thresholds[n_distinct - 1])
            column->thresholds[n_distinct++] = column->thresholds[i];
    column->count = n_distinct;
}

/* While expanding, every column has two key_columns: as a number, then as a category. */
static key_column *column_of(const cfrf_model *model, key_column *columns, uint32_t test)
{
    return columns + get(model, TEST_KIND, test) * model->n_columns + get(model, TEST_COLUMN, test);
}

static bool assign_slots(const cfrf_model *model, arena *memory, key_maker *maker,
                         key_column *columns)
{
    uint64_t side_bytes = 0;
    maker->n_slots = 1;
    for (uint32_t i = 0; i < 2 * model->n_columns; i++) {
        key_column *column = &columns[i];
        if (!column->count)
            continue;
        column->column = i % model->n_columns;
        column->n_codes = i < model->n_columns ? 0 : get(model, COLUMN_CODES, column->column);
        column->first_slot = maker->n_slots;
        maker->n_slots += column->n_codes ? column->count : 2;
        side_bytes += column->n_codes ? (uint64_t)column->count * (column->n_codes + 1) : 0;
        if (maker->n_slots > MAX_SLOTS || side_bytes > MAX_SIDE_BYTES)
            return false;
        if (column->n_codes)
            column->sides = TAKE(memory, uint8_t, (size_t)column->count * (column->n_codes + 1));
        else if (maker->ranks)
            column->thresholds = TAKE(memory, double, column->count);
    }
    return !memory->failed;
}

/* Record a test in its column, as that column's `place`th. */
static void record(const cfrf_model *model, key_column *column, uint32_t place, uint32_t test,
                   key_test *expanded)
{
    const uint32_t missing_goes_right = !get(model, TEST_MISSING, test);
    expanded->slot = column->first_slot + (column->n_codes ? place : missing_goes_right);
    if (column->thresholds) {
        column->thresholds[place] = get_real(model, TEST_OPERAND, test);
    } else if (!column->n_codes) {
        expanded->bound = rising_bits(get_float(model, TEST_OPERAND, test));
    } else {
        const uint32_t set_at = test_offset(model, test);
        for (uint32_t code = 0; code < column->n_codes; code++)
            column->sides[code * column->count + place] = !get(model, CATEGORY_BITS, set_at + code);
        column->sides[column->n_codes * column->count + place] = (uint8_t)missing_goes_right;
        expanded->bound = 0;
    }
}

static uint32_t drop_unused(key_column *columns, uint32_t count)
{
    uint32_t n_used = 0;
    for (uint32_t i = 0; i < count; i++)
        if (columns[i].count)
            columns[n_used++] = columns[i];
    return n_used;
}

bool keys_expand(const cfrf_model *model, arena *memory, key_maker *maker, key_test *tests)
{
    const uint32_t n_tests = COUNT(model, TEST_OPERAND), n_columns = model->n_columns;
    key_column *columns = TAKE(memory, key_column, 2 * (size_t)n_columns);
    if (!columns)
        return false;
    maker->n_columns = n_columns;
    maker->is_float64 = HAS(model, FLAG_FLOAT64);
    /* Only the tests that a split uses were checked. For now, `bound` is a test's place. */
    for (uint32_t split = 0; split < model->n_splits; split++) {
        const uint32_t test = get_index(model, SPLIT_TEST, split);
        if (tests[test].slot == UNUSED)
            tests[test] = (key_test){column_of(model, columns, test)->count++, USED};
    }
    if (!assign_slots(model, memory, maker, columns))
        return false;
    for (uint32_t test = 0; test < n_tests; test++)
        if (tests[test].slot != UNUSED)
            record(model, column_of(model, columns, test), tests[test].bound, test, &tests[test]);
    for (uint32_t i = 0; i < n_columns; i++)
        if (columns[i].thresholds)
            sort_distinct(&columns[i]);
    for (uint32_t test = 0; maker->ranks && test < n_tests; test++) {
        const double threshold = get_real(model, TEST_OPERAND, test);
        if (tests[test].slot != UNUSED && get(model, TEST_KIND, test) == KIND_THRESHOLD)
            find_ranks(column_of(model, columns, test), &threshold, 1, &tests[test].bound);
    }
    maker->numbers = columns;
    maker->categories = columns + n_columns;
    maker->n_numbers = drop_unused(maker->numbers, n_columns);
    maker->n_categories = drop_unused(maker->categories, n_columns);
    return true;
}

ALWAYS_INLINE void key_numbers(const key_maker *maker, const key_column *column,
                               const double *const *rows, size_t count, uint32_t *restrict keys)
{
    double x[LANES];
    uint32_t found[LANES];
    for (size_t i = 0; i < count; i++)
        x[i] = rows[i][column->column];
    if (maker->ranks) {
        for (size_t i = 0; !maker->is_float64 && i < count; i++)
            x[i] = (float)x[i];
        find_ranks(column, x, count, found);
    } else {
        for (size_t i = 0; i < count; i++)
            found[i] = rising_bits((float)x[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const uint32_t missing = 0u - (uint32_t)(x[i] != x[i]);
        keys[i] = found[i] & ~missing;
        keys[count + i] = found[i] | missing;
    }
}

ALWAYS_INLINE void key_categories(const key_column *column, const double *const *rows, size_t count,
                                  uint32_t *restrict keys)
{
    const uint8_t *sides[LANES];
    for (size_t i = 0; i < count; i++) {
        const double x = rows[i][column->column];
        sides[i] = column->sides + (x != x ? column->n_codes : (size_t)x) * column->count;
    }
    for (size_t place = 0; place < column->count; place++)
        for (size_t i = 0; i < count; i++)
            keys[place * count + i] = sides[i][place];
}

ALWAYS_INLINE void key_group(const key_maker *maker, const double *const *rows, size_t count,
                             uint32_t *keys)
{
    const key_column *column;
    memset(keys, 0, count * sizeof *keys);
    for (column = maker->numbers; column < maker->numbers + maker->n_numbers; column++)
        key_numbers(maker, column, rows, count, keys + column->first_slot * count);
    for (column = maker->categories; column < maker->categories + maker->n_categories; column++)
        key_categories(column, rows, count, keys + column->first_slot * count);
}

void keys_make(const key_maker *maker, const double *rows, size_t n_rows, uint32_t *keys)
{
    if (n_rows == 1) {
        key_group(maker, &rows, 1, keys);
        return;
    }
    for (size_t first = 0; first < n_rows; first += LANES) {
        const double *group[LANES]; /* the last row stands in for any that the last group lacks */
        EACH_LANE group[lane] =
            rows + (first + lane < n_rows ? first + lane : n_rows - 1) * maker->n_columns;
        key_group(maker, group, LANES, keys + first * maker->n_slots);
    }
}
