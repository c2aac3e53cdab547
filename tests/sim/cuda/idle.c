/* Waiting for a stream, where nothing simulates one. */
#include "standin.h"

#pragma weak cuStreamSynchronize
CUDA_ENTRY(cuStreamSynchronize, cuStreamSynchronize, 2000, void *stream)
{
    (void)stream;
    return CUDA_SUCCESS;
}
