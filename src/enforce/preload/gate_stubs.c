#include "enforce/preload/gate_stubs.h"

#include "base/text.h"
#include "enforce/preload/gate.h"
#include "enforce/preload/thread_names.h"

#include <stdatomic.h>

/* gate_stubs_entry.S has the stubs, and uses the other two. */
extern __attribute__((visibility("hidden"))) char gate_stubs[];
__attribute__((used)) void *_Atomic gate_stub_targets[GATE_STUB_COUNT];
int gate_stub_wait(void);

/* Returns 0 to go on to the driver, or else the call's result: all the driver's functions return a CUresult.
 * A checkpoint's own threads may come here from a tool's callback, and must not wait for themselves. */
__attribute__((used)) int gate_stub_wait(void)
{
    return is_thread_of_job() ? GATED(0) : 0;
}

/* These need nothing of the GPU, and so must not bring an idle job back. */
static bool is_harmless(const char *name)
{
    static const char *const names[] = {"cuInit",           "cuDriverGetVersion", "cuGetErrorName",
                                        "cuGetErrorString", "cuGetExportTable",   "cuCtxGetCurrent",
                                        "cuCtxSetCurrent",  "cuCtxGetDevice",     NULL};
    return text_is_among(name, names) || strstr(name, "cuCheckpoint") == name;
}

void *gate_stub_for(const char *name, void *function)
{
    if (is_harmless(name))
        return function;
    for (size_t i = 0; i < GATE_STUB_COUNT; i++) {
        void *target = gate_stub_targets[i];
        if ((!target && atomic_compare_exchange_strong(&gate_stub_targets[i], &target, function)) ||
            target == function)
            return gate_stubs + i * GATE_STUB_SIZE;
    }
    return function; /* CUDA 13 has a third as many */
}
