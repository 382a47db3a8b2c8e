/* A CUDA driver that only lets Quadrants compile. It hands out host memory and runs nothing.
   `driver.py` appends a function that reports success for each other name that the release looks up. */

#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801, PAGE = 4096 };

int qdlab_sm = 90;
int qdlab_refuses_launches = 0;

int cuDriverGetVersion(int *version) { *version = 12080; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = 1; return SUCCESS; }
int cuDeviceGet(int *device) { *device = 0; return SUCCESS; }
int cuDeviceGetName(char *name, int size) { strncpy(name, "no device", size); return SUCCESS; }
int cuGetErrorName(int error, const char **name) { *name = "compile-only driver"; return SUCCESS; }
int cuGetErrorString(int error, const char **words) { *words = "nothing runs here"; return SUCCESS; }

/* The sizes are an H100's. They set a task's grid and the limit on shared memory, and not its code. */
int cuDeviceGetAttribute(int *value, int attribute) {
    switch (attribute) {
    case 2: *value = 1024; break;           /* MAX_BLOCK_DIM_X */
    case 16: *value = 132; break;           /* MULTIPROCESSOR_COUNT */
    case 75: *value = qdlab_sm / 10; break; /* COMPUTE_CAPABILITY_MAJOR */
    case 76: *value = qdlab_sm % 10; break; /* COMPUTE_CAPABILITY_MINOR */
    case 97: *value = 227 << 10; break;     /* MAX_SHARED_MEMORY_PER_BLOCK_OPTIN */
    case 106: *value = 32; break;           /* MAX_BLOCKS_PER_MULTIPROCESSOR */
    case 115: *value = 1; break;            /* MEMORY_POOLS_SUPPORTED */
    default: *value = 0;
    }
    return SUCCESS;
}

int cuMemGetInfo_v2(size_t *unused, size_t *total) { *unused = *total = (size_t)80 << 30; return SUCCESS; }
int cuPointerGetAttribute(void) { return INVALID_VALUE; }

/* Pages that nothing touches cost nothing, so a field of a GPU's size fits. */
int cuMemAlloc_v2(void **address, size_t size) {
    *address = mmap(NULL, size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *address == MAP_FAILED ? OUT_OF_MEMORY : SUCCESS;
}
int cuMemAllocAsync(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
int cuMemAllocManaged(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
int cuMemAllocHost_v2(void **address, size_t size) { return cuMemAlloc_v2(address, size); }

/* An address that a kernel should have worked out is null, or a small offset from it. */
static int copy(void *to, const void *from, size_t size) {
    if ((size_t)to >> 20 && (size_t)from >> 20) memmove(to, from, size);
    return SUCCESS;
}
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }

int cuModuleLoadDataEx(void **module) { *module = &qdlab_sm; return SUCCESS; }
int cuModuleGetFunction(void **function) { *function = &qdlab_sm; return SUCCESS; }

/* qdlab's own timing calls these, whether or not the release does. */
int cuEventElapsedTime(float *milliseconds) { *milliseconds = 0; return SUCCESS; }
int cuEventDestroy_v2(void) { return SUCCESS; }

/* A `graph.do_while` would spin for ever on a flag that no kernel clears. */
int cuLaunchKernel(void) { return qdlab_refuses_launches ? NOT_SUPPORTED : SUCCESS; }
