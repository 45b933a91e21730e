/* Preloaded in place of the CUDA Runtime API calls that torch makes up to its first kernel. Nothing is computed.
 *
 * It is compiled against the headers in each build's own runtime wheel, as cudaDeviceProp and the names of some
 * calls differ between releases. The calls that are not defined here reach the real runtime.
 */

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#include "machine.h"

static _Noreturn void give_up(const char *why) {
    fprintf(stderr, "stand-in: %s\n", why);
    abort();
}

static _Thread_local cudaError_t last_error;

static cudaError_t fail(cudaError_t error) { return last_error = error; }

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* The device */

/* Whether the driver is too old is for the real runtime to say. */
cudaError_t cudaGetDeviceCount(int *count) {
    void *runtime = dlopen(REAL_RUNTIME, RTLD_LAZY);
    if (!runtime) give_up(dlerror());
    cudaError_t (*real_count)(int *) = dlsym(runtime, "cudaGetDeviceCount");
    cudaError_t error = real_count(count);
    /* This error comes after the check of the version, when the runtime misses the driver's private tables. */
    if (error != cudaErrorCallRequiresNewerDriver) return fail(error);
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device ? fail(cudaErrorInvalidDevice) : cudaSuccess; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    if (device) return fail(cudaErrorInvalidDevice);
    *properties = (struct cudaDeviceProp){
        .major = card_major(),
        .minor = card_minor(),
        .totalGlobalMem = 8ull << 30,
        .multiProcessorCount = 16,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 1024,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {INT32_MAX, 65535, 65535},
    };
    snprintf(properties->name, sizeof properties->name, "%s", card_name());
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = *greatest = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

#if CUDART_VERSION >= 13000 /* The earlier builds do not call it, and it has other parameters there. */
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
    return cudaStreamIsCapturing(stream, status);
}
#endif

cudaError_t cudaMalloc(void **memory, size_t size) {
    return posix_memalign(memory, 512, size) ? fail(cudaErrorMemoryAllocation) : cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    free(memory);
    return cudaSuccess;
}

/* Kernels
 *
 * The functions that start with __cuda are called by the code that nvcc generates, and are declared in the toolkit's
 * crt/host_runtime.h and crt/device_functions.h. As a library loads, they give each kernel's fat binary.
 */

struct wrapper { /* __fatBinC_Wrapper_t in the toolkit's fatbinary_section.h */
    int magic, version;
    const struct fat_binary *fat_binary;
};

struct fat_binary {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size; /* of the images that follow */
};

struct image {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size; /* of the code that follows */
    uint32_t unused[3];
    uint32_t target; /* 86 for sm_86 */
};

enum { PTX = 1, MACHINE_CODE = 2 };

static struct kernel {
    const void *function;
    const struct wrapper *wrapper;
    struct kernel *next;
} *kernels;

void **__cudaRegisterFatBinary(void *wrapper) { return wrapper; }

void __cudaRegisterFatBinaryEnd(void **wrapper) {}

void __cudaUnregisterFatBinary(void **wrapper) {}

void __cudaRegisterVar(void **wrapper, ...) {}

void __cudaRegisterFunction(void **wrapper, const char *function, ...) {
    struct kernel *kernel = malloc(sizeof *kernel);
    *kernel = (struct kernel){function, (const struct wrapper *)wrapper, kernels};
    kernels = kernel;
}

/* Machine code for X.y runs on X.z if z >= y: "Binary Compatibility" in the CUDA C++ Programming Guide. */
static cudaError_t find_image(const struct fat_binary *fat_binary) {
    if (fat_binary->magic != 0xBA55ED50) give_up("this is not a fat binary");
    const char *next = (const char *)fat_binary + fat_binary->header_size, *end = next + fat_binary->size;
    int has_ptx = 0;
    while (next < end) {
        const struct image *image = (const struct image *)next;
        int major = image->target / 10, minor = image->target % 10;
        if (image->kind == MACHINE_CODE && major == card_major() && minor <= card_minor()) return cudaSuccess;
        has_ptx |= image->kind == PTX;
        next += image->header_size + image->size;
    }
    if (has_ptx) give_up("only a real driver knows whether it can compile this kernel's PTX");
    return fail(cudaErrorNoKernelImageForDevice);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared_size,
                             cudaStream_t stream) {
    for (const struct kernel *kernel = kernels; kernel; kernel = kernel->next) {
        if (kernel->function == function) return find_image(kernel->wrapper->fat_binary);
    }
    return fail(cudaErrorInvalidDeviceFunction);
}

/* The real runtime would start the driver to keep the settings of a launch, and no launch here needs them. */
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_size, void *stream) { return 0; }

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_size, void *stream) {
    return cudaSuccess;
}

#if CUDART_VERSION >= 13000 /* From this release on, nvcc's code launches a kernel by a handle. */
cudaError_t __cudaGetKernel(cudaKernel_t *handle, const void *function) {
    *handle = (cudaKernel_t)function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t handle, dim3 grid, dim3 block, void **arguments, size_t shared_size,
                               cudaStream_t stream) {
    return cudaLaunchKernel(handle, grid, block, arguments, shared_size, stream);
}
#endif
