/* Puts the library and the slice where no change of environment can lose them. */
#pragma once
#include "base/error.h"

/* Gives this process a mount namespace of its own, with a read-only /etc that has two more entries:
 * ld.so.preload, which names `library`, and PINNED_SLICE_LINK, which leads to `folder`. Needs root. */
int pin_slice(const char *library, const char *folder, struct error *error);
