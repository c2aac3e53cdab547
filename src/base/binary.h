/* What a program or library file says about itself. Nothing is loaded or run. */
#pragma once
#include <stdbool.h>

#define PRELOAD_FILE "/etc/ld.so.preload"

enum binary_kind {
    BINARY_UNREADABLE,
    BINARY_NOT_ELF,
    BINARY_FOREIGN,
    BINARY_TRUNCATED,
    BINARY_STATIC,
    BINARY_MUSL,
    BINARY_GLIBC,
    BINARY_LIBRARY
};

/* BINARY_UNREADABLE leaves the reason in errno. A static PIE counts as a library. */
enum binary_kind binary_kind_of(const char *path);

/* Searches the first 64 MiB. */
bool binary_contains(const char *path, const char *text);

/* Whether the name is that of gpuslice's library or HAMi-core's. */
bool is_limiting_library(const char *path);
