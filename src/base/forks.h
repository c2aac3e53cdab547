/* The C library's locks for exit handlers and for the list of loaded libraries stay taken in a child that is
 * forked while another thread has them. That child hangs at its first C++ static, or at its exit. */
#pragma once

/* Keeps the host's forks out until forks_release. Both sides wait ten seconds at most for the other, since a
 * fork's handler or a library's constructor may be waiting for the very thread. */
void forks_hold(void);
void forks_release(void);

/* atexit, with forks held. */
int exit_handler_add(void (*handler)(void));

/* on_exit, likewise. */
int exit_status_handler_add(void (*handler)(int status, void *unused));
