/* The build puts this before every source file of the library. glibc 2.32 and 2.34 moved these functions
 * into libc under new versions; asking for the first ones lets the library load under glibc 2.17. */
#pragma once

#if defined(__x86_64__)
#define BIND_TO_OLD_GLIBC(name, x86_version) __asm__(".symver " #name ", " #name "@GLIBC_" x86_version)
#else
#define BIND_TO_OLD_GLIBC(name, x86_version) __asm__(".symver " #name ", " #name "@GLIBC_2.17")
#endif

#ifndef __ASSEMBLER__
BIND_TO_OLD_GLIBC(dladdr, "2.2.5");
BIND_TO_OLD_GLIBC(dladdr1, "2.3.3");
BIND_TO_OLD_GLIBC(dlerror, "2.2.5");
BIND_TO_OLD_GLIBC(dlvsym, "2.2.5");
BIND_TO_OLD_GLIBC(pthread_create, "2.2.5");
BIND_TO_OLD_GLIBC(pthread_detach, "2.2.5");
BIND_TO_OLD_GLIBC(pthread_mutex_timedlock, "2.2.5");
BIND_TO_OLD_GLIBC(pthread_mutex_trylock, "2.2.5");
BIND_TO_OLD_GLIBC(pthread_once, "2.2.5");
BIND_TO_OLD_GLIBC(pthread_sigmask, "2.2.5");
#endif
