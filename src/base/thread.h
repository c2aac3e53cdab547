/* Threads of ours in other people's processes. */
#pragma once

/* Detached, with every signal blocked, so that the host's signals go to its own threads. Returns 0 or an
 * error number. */
int thread_start_in_background(void *(*run)(void *), void *context);
