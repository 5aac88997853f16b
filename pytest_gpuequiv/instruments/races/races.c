/* Before each launch: sets the delays of a rewritten kernel, holds its stream back, and fills shared memory. */
#include "probe.h"

enum { BLOCK_DELAY = 0xFFFF, WARP_DELAY = 0xFFFF }; /* masks of nanoseconds */
/* Milliseconds for each place between two streams. A delay must outlast the host's own pauses, as in `cudaMalloc`. */
enum { LONG_DELAY = 16, SHORT_DELAY = 4, MOST_STEPS = 3 };
enum { MOST_STREAMS = 64, ALWAYS_DELAYED = 32, THEN_EVERY = 64, MOST_MEETINGS = 500 };
enum { SMS = 16, SHARED_OPT_IN = 97, MOST_DYNAMIC_SHARED = 8, NON_BLOCKING = 1, RELAXED_CAPTURE = 2 };
enum { OUT_OF_RESOURCES = 701, COOPERATIVE_TOO_LARGE = 720 };

static struct {
    unsigned seed;
    int blocks, warps, shared; /* whether to disturb each */
    int streams;               /* how many the plain run used, or 0 to leave them alone */
    unsigned first_key, last_key; /* only these kernels are disturbed */
} run;

/* Streams *meet* when one waits for another, or the host waits for any. That uses up the delays so far. */
static struct { void *handle; unsigned launches, meetings_seen; } streams[MOST_STREAMS];
static int stream_count;
static unsigned meetings, delays_after_meetings;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void read_settings(void) {
    run.seed = number_setting("races.seed");
    run.blocks = number_setting("races.blocks");
    run.warps = number_setting("races.warps");
    run.shared = number_setting("races.shared");
    run.streams = number_setting("races.streams");
    run.first_key = number_setting("races.first_key");
    run.last_key = number_setting("races.last_key");
    stream_count = meetings = delays_after_meetings = 0;
}

/* Blocks and warps. */

typedef struct { uint32_t seed, blocks, warps, context; } Delays; /* `gpuequiv_delays`, in delays.py */
static char rewritten; /* a table of handles: the `Delays` that each `Code` has now */

static void add_delays(const Load *load) {
    if (load_rewritten(load, "pytest_gpuequiv.instruments.races.delays:with_delays"))
        remember(&rewritten, (uintptr_t)load->code, calloc(1, sizeof(Delays)));
}

static void note_refusal(const Code *code, const char *kernel) {
    if (recall(&rewritten, (uintptr_t)code)) emit_once("DelaysRefused\t%.480s", kernel);
}

static void note_failed_launch(const Launch *launch, int result) {
    int needs_too_much = result == OUT_OF_RESOURCES || result == COOPERATIVE_TOO_LARGE;
    if (needs_too_much && launch->kernel) note_refusal(launch->kernel->code, launch->name);
}

/* A stream of its own keeps this out of any graph. Kernels that are running may see the change, which is harmless. */
static int copy_now(uint64_t address, const void *data, size_t size) {
    void *stream;
    int mode = RELAXED_CAPTURE;
    DRIVER(cuThreadExchangeStreamCaptureMode, (int *), &mode);
    int error = DRIVER(cuStreamCreate, (void **, unsigned), &stream, NON_BLOCKING);
    if (!error) {
        error = DRIVER(cuMemcpyHtoDAsync_v2, (uint64_t, const void *, size_t, void *), address, data, size, stream);
        DRIVER(cuStreamSynchronize, (void *), stream);
        DRIVER(cuStreamDestroy_v2, (void *), stream);
    }
    DRIVER(cuThreadExchangeStreamCaptureMode, (int *), &mode);
    return error;
}

/* Whether the kernel now has these delays. */
static int set_delays(const Launch *launch, Delays wanted) {
    Delays *now = (Delays *)recall(&rewritten, (uintptr_t)launch->kernel->code);
    if (!now) return 0;
    unsigned long long context = 0; /* each has its own copy, which a reset of the device clears */
    DRIVER(cuCtxGetId, (void *, unsigned long long *), NULL, &context);
    wanted.context = context;
    if (!memcmp(now, &wanted, sizeof wanted)) return 1;
    uint64_t address = variable_of(launch, "gpuequiv_delays");
    if (!address) return 0;
    int error = is_capturing() ? copy_now(address, &wanted, sizeof wanted)
                               : DRIVER(cuMemcpyHtoDAsync_v2, (uint64_t, const void *, size_t, void *), address,
                                        &wanted, sizeof wanted, launch->stream);
    if (!error) *now = wanted;
    return !error;
}

/* Streams. */

/* It counts short sleeps, since a clock would also count the time in which another process has the GPU. */
static const char SLEEP[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".entry gpuequiv_sleep(.param .u32 milliseconds) {\n"
    "  .reg .u32 left; .reg .pred more;\n"
    "  ld.param.u32 left, [milliseconds];\n"
    "  mul.lo.u32 left, left, 32;\n"
    "again:\n"
    "  nanosleep.u32 31250;\n"
    "  sub.u32 left, left, 1;\n"
    "  setp.ne.u32 more, left, 0;\n"
    "  @more bra again;\n"
    "}\n";

/* Streams are numbered in the order of their first use in this run. */
static int place_of(void *stream) {
    if (stream == (void *)1) stream = NULL; /* two names of the default stream */
    int place = 0;
    while (place < stream_count && streams[place].handle != stream) place++;
    if (place == MOST_STREAMS) return place - 1;
    if (place == stream_count) {
        streams[stream_count].handle = stream;
        streams[stream_count++].launches = streams[place].meetings_seen = 0;
        emit_once("StreamUsed\t%d", place);
    }
    return place;
}

/* Holding every launch of a long test back would take minutes. The first after a meeting matters most. */
static unsigned next_delay(int place) {
    unsigned launches = streams[place].launches++;
    int has_met = streams[place].meetings_seen != meetings;
    streams[place].meetings_seen = meetings;
    if (launches < ALWAYS_DELAYED) return LONG_DELAY;
    if (has_met && delays_after_meetings++ < MOST_MEETINGS) return SHORT_DELAY;
    return launches % THEN_EVERY ? 0 : SHORT_DELAY;
}

static int is_meeting(const char *name) {
    return strstr(name, "Synchronize") || STARTS(name, "cuStreamWaitEvent") || STARTS(name, "cuEventRecord") ||
           STARTS(name, "cuMemcpyDtoH");
}

/* An odd seed holds later streams back more, and an even one earlier streams. So of two, each is once behind. */
static int hold_back(void *stream, int place) {
    int steps = run.seed % 2 ? place : run.streams - 1 - place;
    if (run.streams < 2 || steps <= 0) return 0;
    unsigned milliseconds = next_delay(place) * (steps < MOST_STEPS ? steps : MOST_STEPS);
    return milliseconds && !launch_own(own_kernel(SLEEP, "gpuequiv_sleep"), 1, 1, 0, stream, (void *[]){&milliseconds});
}

/* Shared memory. The pattern is NaN in every floating type. Each block takes a whole SM, and stays long enough
 * that no SM gets a second one. */

static const char FILL[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".extern .shared .align 16 .b8 memory[];\n"
    ".entry gpuequiv_fill_shared(.param .u32 bytes) {\n"
    "  .reg .u32 at, end, start; .reg .pred inside;\n"
    "  ld.param.u32 end, [bytes];\n"
    "  mov.u32 start, memory;\n"
    "  add.u32 end, end, start;\n"
    "  mov.u32 at, %tid.x;\n"
    "  mad.lo.u32 at, at, 16, start;\n"
    "again:\n"
    "  st.volatile.shared.v4.u32 [at], {0x7FFD7FFD, 0x7FFD7FFD, 0x7FFD7FFD, 0x7FFD7FFD};\n"
    "  add.u32 at, at, 4096;\n"
    "  setp.lt.u32 inside, at, end;\n"
    "  @inside bra again;\n"
    "  nanosleep.u32 2000;\n"
    "}\n";

static void fill_shared_memory(void *stream) {
    int device = 0, sms = 0, bytes = 0;
    void *kernel = own_kernel(FILL, "gpuequiv_fill_shared");
    if (!kernel) return;
    DRIVER(cuCtxGetDevice, (int *), &device);
    DRIVER(cuDeviceGetAttribute, (int *, int, int), &sms, SMS, device);
    DRIVER(cuDeviceGetAttribute, (int *, int, int), &bytes, SHARED_OPT_IN, device);
    DRIVER(cuFuncSetAttribute, (void *, int, int), kernel, MOST_DYNAMIC_SHARED, bytes);
    launch_own(kernel, sms, 256, bytes, stream, (void *[]){&bytes});
}

static unsigned key_of(const char *name) { return hash(name, strlen(name)) >> 33; }

static int is_chosen(const char *name) { return run.seed && run.first_key <= key_of(name) && key_of(name) <= run.last_key; }

/* The fields of `Disturbed`, in instrument.py. */
static void report(const char *name, int is_users, int has_delays, int is_held_back) {
    if (is_users || is_held_back)
        emit_once("Disturbed\t%.480s\t%u\t%d\t%d\t%d", name, key_of(name), is_users, has_delays, is_held_back);
}

static void disturb_launch(const Launch *launch) {
    const Code *code = launch->kernel ? launch->kernel->code : NULL;
    int is_users = code && (code->is_users || recall(&rewritten, (uintptr_t)code));
    int disturbs = is_chosen(launch->name), has_delays = 0, is_held_back = 0;

    pthread_mutex_lock(&lock);
    if (is_users) {
        Delays delays = {run.seed, run.blocks ? BLOCK_DELAY : 0, run.warps ? WARP_DELAY : 0};
        has_delays = set_delays(launch, disturbs ? delays : (Delays){0});
    }
    if (launch->call && !is_capturing()) {
        int place = place_of(launch->stream);
        if (disturbs) is_held_back = hold_back(launch->stream, place);
        /* The fill needs an empty SM, which a kernel on another stream may keep until this one has run. */
        if (disturbs && is_users && run.shared && stream_count == 1) fill_shared_memory(launch->stream);
    }
    pthread_mutex_unlock(&lock);
    if (disturbs || !run.seed) report(launch->name, is_users, has_delays, is_held_back);
}

static void disturb_stream(const char *name, void *stream) {
    if (is_capturing()) return;
    pthread_mutex_lock(&lock);
    int place = place_of(stream);
    int is_held_back = is_chosen(name) && hold_back(stream, place);
    pthread_mutex_unlock(&lock);
    report(name, 0, 0, is_held_back);
}

/* Copies and graphs are part of their streams' order too. A graph may have been captured in an earlier run. */
static void disturb_call(const ApiCall *call) {
    Transfer transfer;
    if (read_transfer(call, &transfer)) disturb_stream(transfer.name, transfer.stream);
    if (STARTS(call->function, "cuGraphLaunch")) {
        each_launch_in_graph(call, disturb_launch);
        disturb_stream("a CUDA graph", stream_of(call, call->params[1]));
    }
    if (is_meeting(call->function)) __atomic_fetch_add(&meetings, 1, __ATOMIC_RELAXED);
}

INSTRUMENT(races, .before_run = read_settings, .rewrite = add_delays, .on_load_failure = note_refusal,
           .before_launch = disturb_launch, .after_launch = note_failed_launch, .before_call = disturb_call)
