/* The two operations on vectors of bytes that C's own vector types lack, in AVX2 and NEON. */
#ifndef CFRF_BYTE_VECTORS_H
#define CFRF_BYTE_VECTORS_H

#include "host.h"

#if defined(__GNUC__) && (defined(__x86_64__) || defined(__aarch64__))
#define HAS_BYTE_VECTORS

/* look_up() gives the entry of a 16-byte table at each index's low bits, or 0 if its top bit is
 * set. add_up() sums bytes whose total fits one. */
#ifdef __x86_64__
#include <immintrin.h>
enum { NEEDS_AVX2 = true };
typedef uint8_t bytes __attribute__((vector_size(32), aligned(1), may_alias));

WITH_AVX2 ALWAYS_INLINE bytes look_up(const uint8_t *table, bytes index)
{
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (bytes)_mm256_shuffle_epi8(twice, (__m256i)index);
}

WITH_AVX2 ALWAYS_INLINE int add_up(bytes counts)
{
    const __m128i halves = _mm_add_epi8(_mm256_castsi256_si128((__m256i)counts),
                                        _mm256_extracti128_si256((__m256i)counts, 1));
    const __m128i quarters = _mm_add_epi8(halves, _mm_srli_si128(halves, 8));
    return _mm_cvtsi128_si32(_mm_sad_epu8(quarters, _mm_setzero_si128()));
}
#else
#include <arm_neon.h>
enum { NEEDS_AVX2 = false };
typedef uint8_t bytes __attribute__((vector_size(16), aligned(1), may_alias));

ALWAYS_INLINE bytes look_up(const uint8_t *table, bytes index)
{
    return (bytes)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)(index & 0x8F));
}

ALWAYS_INLINE int add_up(bytes counts)
{
    return vaddvq_u8((uint8x16_t)counts);
}
#endif

typedef int8_t signed_bytes __attribute__((vector_size(sizeof(bytes))));
typedef int32_t words __attribute__((vector_size(sizeof(bytes)), aligned(4), may_alias));

#endif
#endif
