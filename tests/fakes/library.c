/* A CUDA library for the mock driver: it holds the fatbin BYTES, and launches a kernel from it. */
#include <dlfcn.h>

_Alignas(8) static const unsigned char fatbin[] = {BYTES};

#define DRIVER(name) ((int (*)())dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #name))

int launch(const char *name, int shared) {
    void *library, *kernel;
    return DRIVER(cuLibraryLoadData)(&library, fatbin) || DRIVER(cuLibraryGetKernel)(&kernel, library, name) ||
           DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 32, 1, 1, shared, 0L, 0L, 0L);
}
