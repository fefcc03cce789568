/* Open a .cfrf file at run time, and score the rows on standard input:
 *
 *     score_file model.cfrf < rows.csv
 *
 * A row is numbers between commas, with `nan` for a missing value. For each, print the index of its
 * class and the probabilities, or a regressor's values. */
#include "cfrf.h"

#include <stdio.h>
#include <stdlib.h>

/* malloc's blocks are aligned well enough for both the file and the scratch. */
static void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    const long length = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void *bytes = length < 0 ? NULL : malloc((size_t)length + 1);
    rewind(file);
    *size = bytes ? fread(bytes, 1, (size_t)length, file) : 0;
    fclose(file);
    return bytes;
}

/* Return 1 for a row, EOF at the end of the input, and 0 for anything else. */
static int read_row(uint32_t n_columns, cfrf_real *row)
{
    for (uint32_t column = 0; column < n_columns; column++) {
        double number;
        const int n_read = scanf("%lf", &number);
        if (n_read != 1)
            return column == 0 ? n_read : 0;
        row[column] = (cfrf_real)number;
        if ((getchar() == ',') != (column + 1 < n_columns))
            return 0;
    }
    return 1;
}

static int score_rows(const cfrf_model *model, cfrf_real *row, cfrf_real *values, void *scratch)
{
    unsigned long n_rows = 0;
    int status;
    for (; (status = read_row(model->n_columns, row)) == 1; n_rows++) {
        const uint32_t label = cfrf_predict(model, row, NULL, scratch);
        cfrf_values(model, scratch, values);
        if (model->is_classifier)
            printf("%lu,", (unsigned long)label);
        for (uint32_t i = 0; i < model->n_values; i++)
            printf("%.9g%c", (double)values[i], i + 1 < model->n_values ? ',' : '\n');
    }
    if (status != EOF)
        fprintf(stderr, "row %lu is not %lu numbers between commas\n", n_rows + 1,
                (unsigned long)model->n_columns);
    return status != EOF;
}

static int score_file(const char *path, const void *bytes, size_t size)
{
    cfrf_model model;
    const cfrf_status status = cfrf_open(&model, bytes, size);
    if (status != CFRF_OK) {
        fprintf(stderr, "%s: %s\n", path, cfrf_status_text(status));
        return 1;
    }
    cfrf_real *row = malloc(model.n_columns * sizeof *row);
    cfrf_real *values = malloc(model.n_values * sizeof *values);
    void *scratch = malloc(model.scratch_size);
    int failed = 1;
    if (row && values && scratch)
        failed = score_rows(&model, row, values, scratch);
    else
        perror(path);
    free(row);
    free(values);
    free(scratch);
    return failed;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: score_file MODEL.cfrf < ROWS.csv\n", stderr);
        return 2;
    }
    size_t size;
    void *bytes = read_file(argv[1], &size);
    if (!bytes) {
        perror(argv[1]);
        return 1;
    }
    const int failed = score_file(argv[1], bytes, size);
    free(bytes);
    return failed;
}
