/* The probe watches a process's CUDA calls through CUPTI, and sends its parent a stream of events.
 *
 * The driver loads it through CUDA_INJECTION64_PATH, so it sees statically linked programs too. This file
 * subscribes, and hands each call to the part that cares for it.
 */
#include "probe.h"

enum { DRIVER_API = 1, RUNTIME_API = 2, RESOURCE = 3, CONTEXT_CREATED = 1, API_ENTER = 0 };
#define PER_THREAD_STREAM ((void *)2)

int host_arch;
__thread int own_calls;

static void *cupti, *subscriber;
static int stepped_aside;

void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

/* In a program built for per-thread default streams, no stream means this thread's. */
void *stream_of(const ApiCall *call, void *stream) {
    return !stream && (strstr(call->function, "_ptsz") || strstr(call->function, "_ptds")) ? PER_THREAD_STREAM : stream;
}

/* CUDA 12 may report a missing image as "symbol not found" (500). From a look-up by name, that is only an answer. */
static int is_load_error(int code, const char *function) {
    if (code == 500)
        return strstr(function, "Launch") || STARTS(function, "cudaFunc") || STARTS(function, "cudaOccupancy");
    return code == 98 || code == 200 || code == 209 || code == 218 || (code >= 221 && code <= 223) || code == 300;
}

static int is_launch(const char *name) { return STARTS(name, "cuLaunch") && !STARTS(name, "cuLaunchHostFunc"); }

static void before_driver_call(const ApiCall *call) {
    before_load(call);
    before_memory_call(call);
    EACH_INSTRUMENT(before_call, call);
}

static void after_driver_call(const ApiCall *call) {
    const char *name = call->function;
    after_load(call);
    if (STARTS(name, "cuStream")) after_stream_call(call);
    if (*call->result) return;
    if (STARTS(name, "cuGraphLaunch"))
        after_graph_launch(call);
    else if (STARTS(name, "cuGraphInstantiate"))
        after_graph_instantiation(call);
    else if (STARTS(name, "cuMemcpy") && !strstr(name, "Hto"))
        ADD(reads, 1);
    else if (STARTS(name, "cuMem"))
        after_memory_call(call);
}

static void on_callback(void *unused, int domain, uint32_t id, const ApiCall *call) {
    if (own_calls) return;
    if (domain == RESOURCE) {
        if (id == CONTEXT_CREATED) ADD(contexts, 1);
        return;
    }
    const char *name = call->function;
    if (!name) return;
    notice_new_run();
    if (call->site == API_ENTER) {
        if (is_launch(name))
            before_launch(call);
        else if (domain == DRIVER_API)
            before_driver_call(call);
        return;
    }
    /* The error getters repeat an earlier call's code, and these others return no code at all. */
    if (!call->result || strstr(name, "Error") || STARTS(name, "cudaCreateChannelDesc")) return;
    if (is_load_error(*call->result, name))
        emit_once("LoadError\t%d\t%.200s\t%s", *call->result, name, caller()->path);
    if (is_launch(name)) {
        after_launch(call);
        return;
    }
    if (domain == DRIVER_API) after_driver_call(call);
    EACH_INSTRUMENT(after_call, call);
}

/* The starts of the names of calls that concern no instrument. PyTorch makes a dozen of them for each launch. */
static const char *const UNWATCHED[] = {
    "cudaGetDevice_", "cudaGetLastError", "cudaPeekAtLastError", "cudaStreamIsCapturing", "cudaStreamGetCaptureInfo",
    "__cudaPushCall", "__cudaPopCall", "cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxPushCurrent", "cuCtxPopCurrent",
    "cuDevicePrimaryCtxGetState", "cuStreamIsCapturing", "cuStreamGetCaptureInfo", "cuThreadExchangeStreamCaptureMode",
    "cuPointerGetAttribute", "cuKernelGetName", "cuFuncGetName", NULL};

static void leave_unwatched(int domain) {
    int (*name_of)(int, uint32_t, const char **) = dlsym(cupti, "cuptiGetCallbackName");
    int (*enable)(uint32_t, void *, int, uint32_t) = dlsym(cupti, "cuptiEnableCallback");
    const char *name;
    for (uint32_t id = 1; name_of && enable && !name_of(domain, id, &name); id++)
        for (const char *const *start = UNWATCHED; *start; start++)
            if (name && !strncmp(name, *start, strlen(*start))) enable(0, subscriber, domain, id);
}

/* The package calls this around the loading of its own kernels, whose failure is not the user's. */
EXPORT void gpuequiv_own_calls(int change) { own_calls += change; }

/* It runs before any instrument starts. */
__attribute__((constructor(101))) static void read_host_arch(void) { host_arch = number_setting("probe.host_arch"); }

EXPORT int InitializeInjection(void) {
    const char *library = getenv("GPUEQUIV_CUPTI");
    static int times;
    if (times++ || !open_stream()) return 1;

    /* A copy that the program has loaded already is the one to use. */
    if (!stepped_aside && library && !(cupti = dlopen(basename(library), RTLD_LAZY | RTLD_NOLOAD)))
        cupti = dlopen(library, RTLD_LAZY);
    int (*subscribe)(void **, void *, void *) = cupti ? dlsym(cupti, "cuptiSubscribe") : NULL;
    int (*enable)(uint32_t, void *, int) = cupti ? dlsym(cupti, "cuptiEnableDomain") : NULL;
    if (subscribe && enable && !subscribe(&subscriber, on_callback, NULL) && !enable(1, subscriber, DRIVER_API) &&
        !enable(1, subscriber, RUNTIME_API) && !enable(1, subscriber, RESOURCE)) {
        leave_unwatched(DRIVER_API);
        leave_unwatched(RUNTIME_API);
        ADD(watching, 1);
    } else {
        ADD(blind, 1);
    }
    return 1;
}

/* CUPTI takes one subscriber. A worker loads this library globally, so that a profiler's request comes here
 * first and the probe can step aside. */
static void *step_aside(const char *function) {
    stepped_aside = 1;
    if (subscriber) {
        ((int (*)(void *))dlsym(cupti, "cuptiUnsubscribe"))(subscriber);
        subscriber = NULL;
        ADD(blind, 1);
    }
    const char *library = getenv("GPUEQUIV_CUPTI");
    void *handle = cupti ? cupti : library ? dlopen(library, RTLD_LAZY) : NULL;
    return handle ? dlsym(handle, function) : NULL;
}

enum { CUPTI_NOT_INITIALIZED = 15 };

EXPORT int cuptiSubscribe(void **handle, void *callback, void *data) {
    int (*real)(void **, void *, void *) = step_aside("cuptiSubscribe");
    return real ? real(handle, callback, data) : CUPTI_NOT_INITIALIZED;
}

EXPORT int cuptiSubscribe_v2(void **handle, void *callback, void *data, void *params) {
    int (*real)(void **, void *, void *, void *) = step_aside("cuptiSubscribe_v2");
    return real ? real(handle, callback, data, params) : CUPTI_NOT_INITIALIZED;
}
