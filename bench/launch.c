/* bench-launch: what a limiter adds to a launch. Two processes differ by more than that, so this one
 * alternates between the function that the limiter hands out and the driver's own. */
#include "yardstick/driver.h"
#include "yardstick/median.h"

#include <err.h>

enum { PAIRS = 21, BATCH_SIZE = 20000 };

typedef __typeof__(&cuLaunchKernel) launch_call;

/* Limiters replace dlsym, but not the C library's versioned one. */
static launch_call unhooked_launch(void)
{
    __typeof__(&dlsym) lookup = dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34");
    if (!lookup)
        errx(1, "needs glibc 2.34 or later");
    void *launch = lookup(driver, "cuLaunchKernel");
    Dl_info found;
    if (!dladdr(launch, &found) || !strstr(found.dli_fname, "/libcuda.so"))
        errx(1, "cannot find the driver's own cuLaunchKernel");
    return launch;
}

static double nanoseconds_each(launch_call launch, CUfunction kernel)
{
    double start = now();
    for (int i = 0; i < BATCH_SIZE; i++)
        MUST(launch(kernel, 1, 1, 1, 1, 1, 1, 0, 0, NULL, NULL));
    double took = now() - start;
    MUST(CU(cuStreamSynchronize)(0));
    return took * 1e9 / BATCH_SIZE;
}

int main(void)
{
    open_gpu(0);
    CUfunction kernel = empty_kernel();
    launch_call unhooked = unhooked_launch();
    double direct[PAIRS], added[PAIRS], ratios[PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        double hooked = nanoseconds_each(CU(cuLaunchKernel), kernel);
        direct[i] = nanoseconds_each(unhooked, kernel);
        added[i] = hooked - direct[i];
        ratios[i] = hooked / direct[i];
    }
    printf("the driver alone %.0f ns, added %.0f ns, %.3fx\n", median(direct, PAIRS), median(added, PAIRS),
           median(ratios, PAIRS));
    return 0;
}
