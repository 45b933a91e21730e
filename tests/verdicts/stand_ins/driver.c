/* libcuda.so.1: enough of the CUDA Driver API for NVIDIA's real runtime to accept or refuse the driver's version.
 *
 * A runtime that accepts it goes on to ask for the driver's private tables. Those are not imitated, so runtime.c
 * takes over from there.
 */

#include <cuda.h>

#include "machine.h"

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int *level) {
    *level = driver_level();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    *flags = 0;
    *active = 1;
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    static char primary; /* Its address is the handle. */
    *context = (CUcontext)&primary;
    return CUDA_SUCCESS;
}
