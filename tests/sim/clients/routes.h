/* The ways in which gpu-client takes memory, through whichever libcuda the loader finds. */
#pragma once

#include <stdint.h>

/* Calls the entry point `name` as the CUDA runtime would find it. Arguments are passed with the
 * types that they are written with, so sizes must be 64 bits wide. */
#define CUDA(name, ...) ((int (*)(TYPES_OF(__VA_ARGS__)))cuda_entry(#name))(__VA_ARGS__)

#define TYPES_OF(...) SIXTH(__VA_ARGS__, TYPES_5, TYPES_4, TYPES_3, TYPES_2, TYPES_1, )(__VA_ARGS__)
#define SIXTH(a, b, c, d, e, f, ...) f
#define TYPES_1(a) __typeof__(a)
#define TYPES_2(a, ...) __typeof__(a), TYPES_1(__VA_ARGS__)
#define TYPES_3(a, ...) __typeof__(a), TYPES_2(__VA_ARGS__)
#define TYPES_4(a, ...) __typeof__(a), TYPES_3(__VA_ARGS__)
#define TYPES_5(a, ...) __typeof__(a), TYPES_4(__VA_ARGS__)

#define ZERO UINT64_C(0)

enum { HANDLE_TYPE_DESCRIPTOR = 1 };

struct holding {
    uint64_t value, size;
    int device;
    int (*give_back)(const struct holding *);
};

struct route {
    const char *name;
    int (*take)(struct holding *);
    int (*give_back)(const struct holding *);
};

extern int cuda_dlopen_flags;

void *cuda_entry(const char *name);
const struct route *route_named(const char *name);
