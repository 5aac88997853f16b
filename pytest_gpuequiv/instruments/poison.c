/* Fills fresh device memory with the run's 16-bit pattern, so that what a kernel leaves unwritten shows. */
#include "probe.h"

enum { NON_BLOCKING = 1, RELAXED_CAPTURE = 2 };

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

/* A block from a pool may still be in use by earlier work on its stream, so its fill waits in line. */
static void fill_in_turn(uint64_t pointer, size_t size, void *stream) {
    int capturing = 0;
    /* A fill inside a graph would, on each replay, wipe what the program had put there. */
    if (DRIVER(cuStreamIsCapturing, (void *, int *), stream, &capturing) || capturing) return;
    int mode = swap_capture_mode(RELAXED_CAPTURE);
    fill(pointer, size, stream);
    /* Another stream may be the first to write there, and must not race with us. */
    if (has_own_streams) DRIVER(cuStreamSynchronize, (void *), stream);
    unfinished = !has_own_streams;
    swap_capture_mode(mode);
}

static void read_pattern(void) { pattern = number_setting("poison.pattern"); }

static void fill_allocation(const Allocation *allocation) {
    if (!pattern) return;
    if (allocation->is_pooled)
        fill_in_turn(allocation->address, allocation->size, allocation->stream);
    else
        fill_now(allocation->address, allocation->size);
}

static void notice_streams(const ApiCall *call) {
    if (*call->result || !STARTS(call->function, "cuStreamCreate")) return;
    has_own_streams = 1;
    if (unfinished) DRIVER(cuStreamSynchronize, (void *), NULL);
    unfinished = 0;
}

INSTRUMENT(poison, .before_run = read_pattern, .on_allocation = fill_allocation, .after_call = notice_streams)
