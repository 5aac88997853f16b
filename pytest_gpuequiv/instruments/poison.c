/* Fills fresh device memory with the run's 16-bit pattern, so that what a kernel leaves unwritten shows. */
#include "probe.h"

enum { NON_BLOCKING = 1, RELAXED_CAPTURE = 2, NO_TIMING = 2 };

static unsigned short pattern; /* 0 for none */
static int has_own_streams;    /* whether the program has made any */
static int unfinished;         /* whether a fill may still be waiting on the default stream */

static void fill(uint64_t pointer, size_t size, void *stream) {
    DRIVER(cuMemsetD16Async, (uint64_t, unsigned short, size_t, void *), pointer, pattern, size / 2, stream);
    if (size % 2)
        DRIVER(cuMemsetD8Async, (uint64_t, unsigned char, size_t, void *), pointer + size - 1, pattern, 1, stream);
}

/* Otherwise a call made here would spoil a graph that is being captured on another stream. */
static int swap_capture_mode(int mode) {
    DRIVER(cuThreadExchangeStreamCaptureMode, (int *), &mode);
    return mode;
}

/* New memory belongs to no stream, so it is filled before the program gets it. */
static void fill_now(uint64_t pointer, size_t size) {
    void *stream;
    int mode = swap_capture_mode(RELAXED_CAPTURE);
    if (!DRIVER(cuStreamCreate, (void **, unsigned), &stream, NON_BLOCKING)) {
        fill(pointer, size, stream);
        DRIVER(cuStreamSynchronize, (void *), stream);
        DRIVER(cuStreamDestroy_v2, (void *), stream);
    }
    swap_capture_mode(mode);
}

/* Where the host must not wait for a stream, a fill is left *pending*. Only work that is given its block waits for it. */

enum { MOST_PENDING = 128 };
typedef struct { uint64_t address; size_t size; void *event; } Pending;

static Pending pending[MOST_PENDING];
static unsigned next_pending;
static int never_waits;
static pthread_mutex_t pending_lock = PTHREAD_MUTEX_INITIALIZER;

static void finish(Pending *fill) {
    if (!fill->event) return;
    DRIVER(cuEventSynchronize, (void *), fill->event);
    DRIVER(cuEventDestroy_v2, (void *), fill->event);
    *fill = (Pending){0};
}

static void finish_all(void) {
    pthread_mutex_lock(&pending_lock);
    for (int i = 0; i < MOST_PENDING; i++) finish(&pending[i]);
    pthread_mutex_unlock(&pending_lock);
}

/* Whether it could. */
static int leave_pending(uint64_t address, size_t size, void *stream) {
    Pending fill = {address, size};
    if (!never_waits || is_capturing() || DRIVER(cuEventCreate, (void **, unsigned), &fill.event, NO_TIMING)) return 0;
    int error = DRIVER(cuEventRecord, (void *, void *), fill.event, stream);
    pthread_mutex_lock(&pending_lock);
    Pending *slot = &pending[next_pending++ % MOST_PENDING];
    finish(slot);
    *slot = fill;
    pthread_mutex_unlock(&pending_lock);
    return !error;
}

static const uint64_t ANY_ADDRESS = UINT64_MAX - 1; /* unlike -1, it is no common argument */

static void wait_for_fills(uint64_t address, int argument, void *stream) {
    pthread_mutex_lock(&pending_lock);
    for (const Pending *fill = pending; fill < pending + MOST_PENDING; fill++)
        if (fill->event && (address == ANY_ADDRESS || address - fill->address < fill->size))
            DRIVER(cuStreamWaitEvent, (void *, void *, unsigned), stream, fill->event, 0);
    pthread_mutex_unlock(&pending_lock);
}

static void order_launch(const Launch *launch) {
    if (never_waits && !each_pointer_in(launch, wait_for_fills, launch->stream))
        wait_for_fills(ANY_ADDRESS, 0, launch->stream);
}

static void order_call(const ApiCall *call) {
    const char *name = call->function;
    Transfer transfer;
    if (!never_waits) return;
    if (read_transfer(call, &transfer)) {
        wait_for_fills(transfer.to ? transfer.to : ANY_ADDRESS, 0, transfer.stream);
        wait_for_fills(transfer.from, 0, transfer.stream);
    } else if (STARTS(name, "cuGraphLaunch") || STARTS(name, "cuMemcpy") || STARTS(name, "cuStreamBeginCapture") ||
               STARTS(name, "cuDevicePrimaryCtxRelease") || ends_context(call)) {
        finish_all(); /* what these touch cannot be told, or an event cannot outlast them */
    }
}

/* A block from a pool may still be in use by earlier work on its stream, so its fill waits in line. */
static void fill_in_turn(uint64_t pointer, size_t size, void *stream) {
    int capturing = 0;
    /* A fill inside a graph would, on each replay, wipe what the program had put there. */
    if (DRIVER(cuStreamIsCapturing, (void *, int *), stream, &capturing) || capturing) return;
    int mode = swap_capture_mode(RELAXED_CAPTURE);
    fill(pointer, size, stream);
    /* Another stream may be the first to write there, and must not race with us. */
    if (!leave_pending(pointer, size, stream)) {
        if (has_own_streams) DRIVER(cuStreamSynchronize, (void *), stream);
        unfinished = !has_own_streams;
    }
    swap_capture_mode(mode);
}

static void read_settings(void) {
    finish_all();
    pattern = number_setting("poison.pattern");
    never_waits = pattern && number_setting("poison.never_waits");
}

static void fill_allocation(const Allocation *allocation) {
    if (!pattern) return;
    if (allocation->is_pooled)
        fill_in_turn(allocation->address, allocation->size, allocation->stream);
    else
        fill_now(allocation->address, allocation->size);
}

static void notice_stream(void) {
    has_own_streams = 1;
    if (unfinished) DRIVER(cuStreamSynchronize, (void *), NULL);
    unfinished = 0;
}

/* Memory from cuMemCreate can be filled only once it is mapped and writable, and only that first time. */

enum { MOST_MAPPINGS = 4096, ON_DEVICE = 1, READ_WRITE = 3 };
typedef struct { int type, device, flags; } Access; /* CUmemAccessDesc */

static char fresh_handles; /* a table of handles */
static __thread struct { Allocation *ranges; int count; } unfilled;

static void notice_mapping(uint64_t address, size_t size, uint64_t handle) {
    if (!recall(&fresh_handles, handle)) return;
    remember(&fresh_handles, handle, NULL);
    if (!unfilled.ranges) unfilled.ranges = malloc(MOST_MAPPINGS * sizeof *unfilled.ranges);
    if (unfilled.count < MOST_MAPPINGS) unfilled.ranges[unfilled.count++] = (Allocation){address, size};
}

static void fill_mappings(uint64_t start, size_t size, const Access *access) {
    int device, kept = 0;
    int can_write = !DRIVER(cuCtxGetDevice, (int *), &device) && access->type == ON_DEVICE &&
                    access->device == device && access->flags == READ_WRITE;
    for (int i = 0; i < unfilled.count; i++) {
        Allocation range = unfilled.ranges[i];
        if (range.address >= start + size || range.address + range.size <= start)
            unfilled.ranges[kept++] = range;
        else if (can_write && range.address >= start && range.address + range.size <= start + size)
            fill_allocation(&range);
    }
    unfilled.count = kept;
}

static void follow(const ApiCall *call) {
    static const Access none;
    const char *name = call->function;
    const uint64_t *words = (const uint64_t *)call->params;
    if (*call->result) return;
    if (STARTS(name, "cuStreamCreate")) notice_stream();
    if (!STARTS(name, "cuMem")) return;
    if (!strcmp(name, "cuMemCreate")) remember(&fresh_handles, *(uint64_t *)words[0], "");
    if (!strcmp(name, "cuMemRelease")) remember(&fresh_handles, words[0], NULL);
    if (!strcmp(name, "cuMemExportToShareableHandle")) remember(&fresh_handles, words[1], NULL);
    if (!strcmp(name, "cuMemMap")) notice_mapping(words[0], words[1], words[3]);
    if (!strcmp(name, "cuMemUnmap")) fill_mappings(words[0], words[1], &none);
    if (!strcmp(name, "cuMemSetAccess")) fill_mappings(words[0], words[1], call->params[2]);
}

INSTRUMENT(poison, .before_run = read_settings, .on_allocation = fill_allocation, .before_launch = order_launch,
           .before_call = order_call, .after_call = follow)
