/* A mock of libcuda, and with -DCUPTI=major of libcupti, for machines with no GPU. It runs no device code.
 *
 * MOCK_GPUS lists "arch:name" in NVML's order, and pynvml.py says what the words in a name mean. With MOCK_REVERSED,
 * CUDA counts them the other way. MOCK_MPS lists those that MPS serves. MOCK_CUDA is the driver's CUDA version.
 * This file has the devices and contexts, and includes the rest.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef void (*Callback)(void *, int, uint32_t, const void *);

static int driver_version(void) { return getenv("MOCK_CUDA") ? atoi(getenv("MOCK_CUDA")) : 13000; }

#ifdef CUPTI
extern Callback mock_subscriber;
int cuptiSubscribe(void **handle, Callback callback, void *data) {
    if (CUPTI > driver_version() / 1000 || getenv("MOCK_CUPTI_REFUSES")) return 15;
    if (getenv("MOCK_CUPTI_SILENT")) return 0;
    if (mock_subscriber) return 39;
    *handle = mock_subscriber = callback;
    return 0;
}
int cuptiUnsubscribe(void *handle) { return mock_subscriber = NULL, 0; }
int cuptiEnableDomain(uint32_t enable, void *handle, int domain) { return 0; }
#else
Callback mock_subscriber;
int mock_fault;
static int archs[16], visible[16], count = -1, active;
static const char *names[16];
static uintptr_t handles = 0x1000;

static int report(const char *function, void **params, int result, const char *symbol) {
    int of_runtime = !strncmp(function, "cuda", 4);
    struct { int site; const char *function; void **params; int *result; const char *symbol; } call = {
        1, function, params, &result, symbol};
    if (mock_subscriber) mock_subscriber(NULL, 1 + of_runtime, 0, &call);
    int logs = result && !of_runtime && driver_version() >= 12090;
    FILE *log = logs && getenv("CUDA_LOG_FILE") ? fopen(getenv("CUDA_LOG_FILE"), "a") : NULL;
    if (log) fprintf(log, "[CUDA][E] Returning %d (MOCK) from %s\n", result, function), fclose(log);
    return result;
}

static void enter(const char *function, void **params, const char *symbol) {
    struct { int site; const char *function; void **params; int *result; const char *symbol; } call = {
        0, function, params, NULL, symbol};
    if (mock_subscriber) mock_subscriber(NULL, 1, 0, &call);
}

/* The GPUs that CUDA counts, in its order. */
static int enumerate(int installed, int *counted) {
    int found = 0;
    for (int i = 0; i < installed; i++) {
        int gpu = getenv("MOCK_REVERSED") ? installed - 1 - i : i;
        if (getenv("MOCK_MPS") && !strchr(getenv("MOCK_MPS"), '0' + gpu)) continue;
        if (!strstr(names[gpu], "LOST") && !strstr(names[gpu], "FORBIDDEN")) counted[found++] = gpu;
    }
    return found;
}

/* Before driver 570 a process gets one MIG instance, and since then one of each GPU instance. */
static void show(int gpu) {
    int second = count && strstr(names[gpu], "MIG") && strstr(names[visible[0]], "MIG");
    if (!second || (driver_version() >= 12080 && !strstr(names[gpu], "SHARED"))) visible[count++] = gpu;
}

int cuInit(int flags) {
    static pid_t starter;
    if (count >= 0) return starter != getpid() ? 3 : count ? 0 : 100; /* a forked child cannot use it */
    starter = getpid();
    int installed = 0, counted[16];
    for (char *item = strtok(strdup(getenv("MOCK_GPUS")), ","); item; item = strtok(NULL, ","))
        names[installed] = item, archs[installed++] = atoi(item);
    const char *setting = getenv("CUDA_VISIBLE_DEVICES");
    int found = enumerate(installed, counted);
    count = 0;
    for (int i = 0; !setting && i < found; i++) show(counted[i]);
    for (char *item = setting ? strtok(strdup(setting), ",") : NULL; item; item = strtok(NULL, ",")) {
        int by_uuid = item[0] > '9', before = count;
        for (int i = 0; i < found; i++)
            if (by_uuid ? counted[i] == atoi(item + 4) : i == atoi(item) && !strchr(item, '-')) show(counted[i]);
        if (count == before) break;
    }
    if (getenv("MOCK_WRONG_CARD")) visible[0] = installed - 1;
    void *library = getenv("CUDA_INJECTION64_PATH") ? dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW) : NULL;
    int (*inject)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (inject) inject();
    return count ? 0 : 100;
}

int cuDriverGetVersion(int *out) { return *out = driver_version(), 0; }
int cuDeviceGetCount(int *out) { return *out = count, count < 0 ? 3 : 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 0, 16), uuid[3] = visible[device], 0; }
int cuDeviceGetAttribute(int *out, int which, int device) {
    int arch = archs[visible[device]];
    *out = which == 75 ? arch / 10 : which == 76 ? arch % 10 : 132;
    return report("cuDeviceGetAttribute", (void *[]){out, (void *)(intptr_t)which}, 0, NULL);
}
int cuDeviceCanAccessPeer(int *out, int a, int b) { return *out = archs[visible[a]] == archs[visible[b]], 0; }
int cuGetErrorName(int code, const char **name) {
    return *name = code == 209 ? "CUDA_ERROR_NO_BINARY_FOR_GPU" : "CUDA_ERROR_MOCK", 0;
}
int cuDevicePrimaryCtxGetState(int device, int *flags, int *out) { return *out = active && !device, count < 0 ? 3 : 0; }
/* In exclusive-process mode, the first process with a context has the card until it ends. */
static int is_taken(int gpu) {
    char path[4096];
    if (!strstr(names[gpu], "EXCLUSIVE") || getenv("MOCK_MPS")) return 0;
    snprintf(path, sizeof path, "%s/mock-gpu-%d", getenv("TMPDIR"), gpu);
    return flock(open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB);
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (count < 0) return 3;
    if (!active && is_taken(visible[device])) return 46;
    if (!active++ && mock_subscriber) mock_subscriber(NULL, 3, 1, NULL);
    return 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuCtxGetCurrent(void **context) { return *context = NULL, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuCtxSynchronize(void) { return report("cuCtxSynchronize", NULL, mock_fault, NULL); }

#include "driver_streams.c"
#include "driver_memory.c"
#include "driver_code.c"
#endif
