/* The .cfrf file around an image. Its msgpack map begins with fixed bytes, so nothing is parsed. */
#include "cfrf.h"

enum { FORMAT_VERSION = 1, VERSION_AT = 21, CHECKSUM_AT = 29, CHECKED_FROM = 33, IMAGE_AT = 44 };
enum { META_KEY_SIZE = 5 };

#define MAX_FILE_BYTES ((uint32_t)1 << 29)

/* These two read through volatile, or a compiler would merge the bytes into an unaligned load. */
static int starts_with(const volatile unsigned char *bytes, const char *text)
{
    while (*text && *bytes++ == (unsigned char)*text)
        text++;
    return !*text;
}

static uint32_t big_endian(const volatile unsigned char *bytes)
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

static uint32_t checksum(const unsigned char *bytes, size_t size)
{
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0xEDB88320u & (0u - (crc & 1u)));
    }
    return ~crc;
}

cfrf_status cfrf_open(cfrf_model *model, const void *file, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)file;
    if (size <= VERSION_AT || !starts_with(bytes + 1, "\246format\244cfrf\247version"))
        return CFRF_NOT_A_MODEL;
    if (size > MAX_FILE_BYTES)
        return CFRF_TOO_LARGE;
    if (bytes[VERSION_AT] > FORMAT_VERSION)
        return CFRF_TOO_NEW;
    if (size < IMAGE_AT || bytes[0] != 0x85 || bytes[VERSION_AT] != FORMAT_VERSION ||
        !starts_with(bytes + VERSION_AT + 1, "\245crc32\316"))
        return CFRF_BAD_HEADER;
    if (checksum(bytes + CHECKED_FROM, size - CHECKED_FROM) != big_endian(bytes + CHECKSUM_AT))
        return CFRF_BAD_CHECKSUM;
    const uint32_t image_size = big_endian(bytes + IMAGE_AT - 4);
    if (!starts_with(bytes + CHECKED_FROM, "\245image\306") || image_size > size - IMAGE_AT ||
        size - IMAGE_AT - image_size <= META_KEY_SIZE ||
        !starts_with(bytes + IMAGE_AT + image_size, "\244meta"))
        return CFRF_BAD_HEADER;
    const cfrf_status status = cfrf_open_image(model, bytes + IMAGE_AT, image_size);
    model->metadata = bytes + IMAGE_AT + image_size + META_KEY_SIZE;
    model->metadata_size = size - IMAGE_AT - image_size - META_KEY_SIZE;
    return status;
}

const char *cfrf_status_text(cfrf_status status)
{
    switch (status) {
    case CFRF_OK: return "the model is valid";
    case CFRF_NOT_A_MODEL: return "this is not a .cfrf model";
    case CFRF_TOO_NEW: return "its format version is newer than this engine";
    case CFRF_BAD_CHECKSUM: return "its checksum is wrong";
    case CFRF_MISALIGNED: return "it does not start at a multiple of 4 bytes";
    case CFRF_NOT_COMPILED_IN: return "it needs a part of the engine that was left out";
    case CFRF_TOO_LARGE: return "it is past a limit of size";
    case CFRF_BAD_HEADER: return "the header is invalid";
    case CFRF_BAD_ARRAY: return "an array has the wrong length or width";
    case CFRF_BAD_SHAPE: return "its nodes do not form trees";
    case CFRF_BAD_LEAF: return "a leaf is invalid";
    case CFRF_BAD_AXIS: return "an axis or a prototype is invalid";
    case CFRF_BAD_PARTITION: return "a fuzzy partition is invalid";
    case CFRF_BAD_SPLIT: return "a split is invalid";
    }
    return "unknown status";
}
