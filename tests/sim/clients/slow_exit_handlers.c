/* Preloaded, it draws out the time for which a thread would have the C library's lock for exit handlers. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

_Atomic int adding_exit_handler;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the header's names are reserved. */
int on_exit(void (*handler)(int, void *), void *argument)
{
    __typeof__(on_exit) *next = dlsym(RTLD_NEXT, "on_exit");
    adding_exit_handler++;
    usleep(300000);
    int result = next(handler, argument);
    adding_exit_handler--;
    return result;
}
