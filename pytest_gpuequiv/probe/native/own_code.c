/* Loads and launches kernels of an instrument's own, and knows when a graph is being captured. */
#include "probe.h"

static int captures;

int is_capturing(void) { return __atomic_load_n(&captures, __ATOMIC_RELAXED) > 0; }

void after_stream_call(const ApiCall *call) {
    enum { CAPTURE_INVALIDATED = 901, CAPTURE_UNJOINED = 904 }; /* these end a capture too */
    int result = *call->result;
    if (STARTS(call->function, "cuStreamBeginCapture") && !result) __atomic_fetch_add(&captures, 1, __ATOMIC_RELAXED);
    int has_ended = !result || result == CAPTURE_INVALIDATED || result == CAPTURE_UNJOINED;
    if (STARTS(call->function, "cuStreamEndCapture") && has_ended && is_capturing())
        __atomic_fetch_sub(&captures, 1, __ATOMIC_RELAXED);
}

int ends_context(const ApiCall *call) {
    return STARTS(call->function, "cuDevicePrimaryCtxReset") || STARTS(call->function, "cuCtxDestroy");
}

/* The kernels are kept by the context's id, since a context that is reset keeps its handle. */
void *own_kernel(const char *ptx, const char *name) {
    unsigned long long context;
    if (DRIVER(cuCtxGetId, (void *, unsigned long long *), NULL, &context)) return NULL;
    void *module, *kernel = (void *)recall(ptx, context);
    if (kernel) return kernel;
    if (DRIVER(cuModuleLoadData, (void **, const char *), &module, ptx)) return NULL;
    if (DRIVER(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, name)) return NULL;
    remember(ptx, context, kernel);
    return kernel;
}

int launch_own(void *kernel, unsigned blocks, unsigned threads, unsigned shared, void *stream, void **arguments) {
    if (!kernel) return -1;
    return DRIVER(cuLaunchKernel,
                  (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **),
                  kernel, blocks, 1, 1, threads, 1, 1, shared, stream, arguments, NULL);
}
