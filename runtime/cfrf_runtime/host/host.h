/* The host's fast paths. At load, an image is expanded into whatever layout is fastest; a model
 * that fits none runs on the portable core. Every path reaches the core's leaves, and gives its
 * answers: to the bit for a plain sum, and otherwise to within rounding. */
#ifndef CFRF_HOST_H
#define CFRF_HOST_H

#include "../core/image.h"

#include <stdbool.h>
#include <stdlib.h>

/* A function is compiled a second time for AVX2 by inlining it into a WITH_AVX2 wrapper. */
#if defined(__GNUC__) && defined(__x86_64__)
#define WITH_AVX2 __attribute__((target("avx2")))
#define HAS_AVX2() __builtin_cpu_supports("avx2")
#else
#define WITH_AVX2
#define HAS_AVX2() false
#endif

#ifdef __GNUC__
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define ALWAYS_INLINE static __forceinline
#define PREFETCH(address) ((void)(address))
#endif

/* A batch goes through the trees in blocks of rows, a multiple of LANES, one tree at a time. */
enum { LANES = 8, SMALL_TREE_ROWS = 128, MAX_BLOCK_ROWS = 1024, SPARE_WORDS = 16 };

#define EACH_LANE for (size_t lane = 0; lane < LANES; lane++)

/* Marks a leaf in a reference to a node; any other is the offset of a split's record. */
#define IS_LEAF 0x80000000u

/* Everything that a plan allocates, freed together. After one failure, `failed` stays set. */
typedef struct {
    void **blocks;
    size_t count;
    bool failed;
} arena;

void *arena_take(arena *memory, size_t count, size_t size); /* zeroed, or NULL */
void *arena_take_aligned(arena *memory, size_t count, size_t size); /* to a line of the cache */
void arena_free(arena *memory);
#define TAKE(memory, type, count) ((type *)arena_take(memory, count, sizeof(type)))

/* leaves.c. A walk ends at a row of the leaf table. */
typedef struct leaf_table leaf_table;
leaf_table *leaves_expand(const cfrf_model *model, arena *memory, bool use_avx2);
void leaves_start(const leaf_table *table, size_t n_rows, uint64_t *totals);
void leaves_add_forest(const leaf_table *table, uint32_t first, uint32_t count,
                       const uint32_t *reached, uint64_t *totals);
double leaves_find_widest(const cfrf_model *model); /* the most that one leaf can add to a lead */
/* Whether a label can be settled before the last tree, and whether the trees before `end` did. */
bool leaves_may_settle(const leaf_table *table);
bool leaves_have_settled(const leaf_table *table, uint32_t end, const uint64_t *totals);
void leaves_add_tree(const leaf_table *table, uint32_t tree, const uint32_t *reached,
                     size_t n_rows, uint64_t *totals);

/* A row's weight at a node or a leaf of one tree. `vectors` has n_outputs numbers for each tree. */
typedef struct {
    uint32_t at, tree;
    float weight;
} visit;
void leaves_add_visits(const leaf_table *table, const visit *visits, size_t count, double *vectors);

/* A way to find crisp trees' leaves. Rows are first turned into `keys` of its own form. */
typedef struct walker walker;
struct walker {
    size_t key_bytes; /* for one row */
    void (*make_keys)(const walker *, const double *rows, size_t n_rows, void *scratch, void *keys);
    /* One row through `count` trees from a multiple of LANES. `reached` is 8-aligned, with 3 words
     * a tree and SPARE_WORDS more. */
    void (*walk_forest)(const walker *, uint32_t first, uint32_t count, const void *keys,
                        uint32_t *reached);
    /* A block of rows through one tree, with as much room for each row. */
    void (*walk_tree)(const walker *, uint32_t tree, const void *keys, size_t n_rows,
                      uint32_t *reached);
};

/* Each has its own file, and gives NULL if the model does not fit its layout. That for small trees
 * takes only batches, with room for a multiple of SMALL_TREE_ROWS rows; sweeps take one row
 * through all the trees. */
walker *thresholds_expand(const cfrf_model *model, arena *memory, bool by_rank);
walker *small_trees_expand(const cfrf_model *model, arena *memory, const walker *ranked,
                           bool use_avx2);
walker *sweeps_expand(arena *memory, const walker *plain, bool use_avx2);
walker *prototypes_expand(const cfrf_model *model, arena *memory, const uint32_t *roots,
                          uint32_t n_roots);

/* blends.c */
typedef struct blender blender;
blender *blends_expand(const cfrf_model *model, arena *memory, bool use_avx2);
size_t blends_scratch_size(const blender *blends);
/* Pooling `roughly` leaves out all but the nearest anchors. Say whether that is worth a try for a
 * label, and whether the scores that it gave leave no doubt of one. */
void blends_pool(const blender *blends, const leaf_table *leaves, const float *point, bool roughly,
                 void *scratch, double *vectors);
bool blends_may_settle(const blender *blends);
bool blends_have_settled(const blender *blends, const double *scores);

/* fuzzy.c */
typedef struct spreader spreader;
spreader *fuzzy_expand(const cfrf_model *model, arena *memory);
size_t fuzzy_scratch_size(const spreader *fuzzy);
void fuzzy_pool(const spreader *fuzzy, const leaf_table *leaves, const float *memberships,
                void *scratch, double *vectors);

/* plan.c */
typedef struct {
    cfrf_model model;
    arena memory;
    leaf_table *leaves;
    walker *walker, *small_trees, *sweeps;
    blender *blends;
    spreader *fuzzy;
    const char *path; /* its name, for tests and benchmarks */
    size_t block_rows;
} plan;

typedef enum { PORTABLE_ONLY, WITHOUT_AVX2, FASTEST } plan_level;

void plan_expand(plan *plan, plan_level level); /* after cfrf_open_image() on its model */
size_t plan_scratch_size(const plan *plan, size_t n_rows);
/* Score up to block_rows rows, which it may overwrite. `memberships` and `values` may be NULL. */
void plan_predict(const plan *plan, double *rows, const float *memberships, size_t n_rows,
                  void *scratch, int32_t *labels, double *values);

static inline size_t round_up(size_t count, size_t multiple)
{
    return (count + multiple - 1) / multiple * multiple;
}

#endif
