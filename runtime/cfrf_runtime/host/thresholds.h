/* Threshold and category trees as 8-byte nodes, each tree in level order. */
#ifndef CFRF_THRESHOLDS_H
#define CFRF_THRESHOLDS_H

#include "keys.h"

typedef struct {
    uint32_t bound; /* a leaf's row of the leaf table */
    uint16_t slot;
    uint16_t jump; /* to the left child, which the right one follows; 0 in a leaf */
} node;

typedef struct {
    walker base;
    key_maker keys;
    uint32_t n_trees;
    uint32_t *root, *depth; /* the last tree's are repeated, up to a multiple of LANES */
    node *nodes;
} threshold_walker;

#endif
