/* Modules. Of a module's PTX only the size of its first byte array is read. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

struct module {
    CUdeviceptr global;
    size_t global_size;
};

CUDA_ENTRY(cuModuleLoadData, cuModuleLoadData, 2000, struct module **loaded, const char *text)
{
    const char *bound = strchr(strstr(text, ".global") ?: "", '[');
    struct module *module = calloc(1, sizeof *module);
    if (!module)
        return CUDA_ERROR_OUT_OF_MEMORY;
    module->global_size = bound ? strtoul(bound + 1, NULL, 10) : 0;
    CUresult result = bound ? allocate_on_device(&module->global, module->global_size) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        *loaded = module;
    else
        free(module);
    return result;
}

CUDA_ENTRY(cuModuleUnload, cuModuleUnload, 2000, struct module *module)
{
    range_free(module->global);
    free(module);
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuModuleGetFunction, cuModuleGetFunction, 2000, void **function, struct module *module,
           const char *name)
{
    *function = module;
    return name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUDA_ENTRY(cuModuleGetGlobal, cuModuleGetGlobal_v2, 3020, CUdeviceptr *pointer, size_t *size,
           const struct module *module, const char *name)
{
    *pointer = module->global;
    *size = module->global_size;
    return name && module->global ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
