#include "core/pacer/unmanaged.h"

#include "base/forks.h"
#include "base/scope.h"

#include <dlfcn.h>

/* NVML's periods do not line up with ours, so it takes this much unexplained work to be sure. */
#define CONVINCING_EXCESS 0.15
#define CONVINCING_DUTY 0.3
#define LASTING_DUTY 0.7
#define LEAST_EVIDENCE 0.02

double unmanaged_duty(double utilisation, double unclaimed, double previous)
{
    if (unclaimed < LEAST_EVIDENCE)
        return 0;
    double excess = utilisation - (1 - unclaimed);
    double duty = MIN(excess / unclaimed, 1);
    bool convincing = excess >= CONVINCING_EXCESS && duty >= CONVINCING_DUTY;
    return convincing || (previous > 0 && duty >= LASTING_DUTY) ? duty : 0;
}

void utilisation_open(struct utilisation_source *source, const struct gpu_uuid *uuid)
{
    *source = (struct utilisation_source){0};
    forks_hold();
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
    forks_release();
    if (!nvml)
        return;
    int (*start)(void) = dlsym(nvml, "nvmlInit_v2");
    int (*find)(const char *, void **) = dlsym(nvml, "nvmlDeviceGetHandleByUUID");
    int (*query)(void *, unsigned[2]) = dlsym(nvml, "nvmlDeviceGetUtilizationRates");

    if (start && find && query && start() == 0 && find(gpu_uuid_format(uuid).text, &source->device) == 0)
        source->query = query;
}

double utilisation_read(const struct utilisation_source *source)
{
    unsigned rates[2];
    return source->query && source->query(source->device, rates) == 0 ? MIN(rates[0], 100) / 100.0 : 0;
}
