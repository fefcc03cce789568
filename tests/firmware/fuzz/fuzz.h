#ifndef FUZZ_H
#define FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #holds), abort()))

/* A block of the exact size, so that the sanitizer sees any access beyond it. */
static inline void *copy_of(const void *bytes, size_t size)
{
    return memcpy(malloc(size), bytes, size);
}

void try_in_float32(const uint8_t *image, size_t size, const double *rows, size_t n_rows);
void try_as_file(uint8_t *bytes, size_t size);

#endif
