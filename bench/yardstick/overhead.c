/* Prints the cost of the driver calls that a limiter sits on, as "name microseconds" lines. */
#include "driver.h"
#include "median.h"

/* Median over 9 batches of the mean time of `body`. */
#define REPORT(name, repeats, body)                                                                          \
    do {                                                                                                     \
        double batch[9];                                                                                     \
        for (int b = 0; b < 9; b++) {                                                                        \
            double start = now();                                                                            \
            for (int i = 0; i < (repeats); i++) {                                                            \
                body;                                                                                        \
            }                                                                                                \
            batch[b] = (now() - start) * 1e6 / (repeats);                                                    \
            MUST(CU(cuStreamSynchronize)(0));                                                                \
        }                                                                                                    \
        printf("%s %.3f\n", name, median(batch, 9));                                                         \
    } while (0)

int main(void)
{
    double start = now();
    CUdeviceptr p;
    size_t free_bytes, total;
    open_gpu(0);
    printf("first-context %.0f\n", (now() - start) * 1e6);
    CUfunction k = empty_kernel();
    MUST(CU(cuMemAlloc)(&p, 512)); /* keeps one small-object block alive */
    REPORT("launch", 20000, MUST(CU(cuLaunchKernel)(k, 1, 1, 1, 1, 1, 1, 0, 0, NULL, NULL)));
    REPORT("alloc-free-4KiB", 500, MUST(CU(cuMemAlloc)(&p, 4096)); MUST(CU(cuMemFree)(p)));
    REPORT("alloc-free-8MiB", 100, MUST(CU(cuMemAlloc)(&p, 8 * MIB)); MUST(CU(cuMemFree)(p)));
    REPORT("async-alloc-free", 500, MUST(CU(cuMemAllocAsync)(&p, MIB, 0)); MUST(CU(cuMemFreeAsync)(p, 0)));
    REPORT("mem-get-info", 200, MUST(CU(cuMemGetInfo)(&free_bytes, &total)));
    for (int i = 0; i < 20000; i++)
        MUST(CU(cuMemAlloc)(&p, 4096));
    REPORT("alloc-free-20k-live", 200, MUST(CU(cuMemAlloc)(&p, 4096)); MUST(CU(cuMemFree)(p)));
    return 0;
}
