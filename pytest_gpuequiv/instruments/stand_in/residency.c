/* Finds a grid that can finish only if all its blocks are resident at once, where one of the two GPUs cannot hold them.
 *
 * For the first launch of a grid that fits this GPU and not the card, a kernel of ours occupies the SMs that the
 * card lacks. The launch has stalled if it outlasts our patience, and then ends as soon as it gets them back.
 * Since a slow kernel can do that by chance, instrument.py confirms it in a run with more patience.
 *
 * The other way round, a grid for the card's many SMs may never end here. That is no fault of the user's, and nothing
 * but the end of the process can stop it.
 */
#include "stand_in.h"

#include <time.h>

enum { NON_BLOCKING = 1, PORTABLE_AND_MAPPED = 3 };
enum { USUAL_PATIENCE = 1000, PROMPTLY = 400, TAKEN_FOR_HUNG = 10000 }; /* milliseconds */
enum { MOST_RESIDENT = 1 << 14, GRID_SLOTS = 1 << 16 }; /* no GPU holds more blocks at once */
#define CLEARED UINT64_MAX

/* Each block takes all of an SM's shared memory, which leaves no room for another. It says that it has arrived,
 * and waits for the first word to be set, or for its time to run out. */
static const char OCCUPIER[] =
    ".version 6.3\n.target sm_70\n.address_size 64\n"
    ".visible .entry gpuequiv_occupy(.param .u64 words, .param .u64 nanoseconds) {\n"
    "  .reg .u64 flags, mine, now, end; .reg .u32 block, stop; .reg .pred waits;\n"
    "  ld.param.u64 flags, [words]; ld.param.u64 end, [nanoseconds];\n"
    "  mov.u64 now, %globaltimer; add.u64 end, end, now;\n"
    "  mov.u32 block, %ctaid.x; mad.wide.u32 mine, block, 4, flags;\n"
    "  st.volatile.global.u32 [mine+4], 1;\n"
    "again:\n"
    "  nanosleep.u32 20000; ld.volatile.global.u32 stop, [flags]; mov.u64 now, %globaltimer;\n"
    "  setp.eq.u32 waits, stop, 0; setp.lt.and.u64 waits, now, end, waits;\n"
    "  @waits bra again;\n"
    "  ret;\n}\n";

typedef struct {
    volatile uint32_t *words;
    void *stream;
} Occupier;

static char occupiers; /* a table of handles, by context */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread const Occupier *occupying;
static __thread int is_crowded;    /* whether the present launch fills a larger card, and does not fit here */
static __thread uint64_t resident; /* how many of its blocks the card could hold */

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int patience(void) {
    int setting = number_setting("stand_in.patience");
    return setting ? setting : USUAL_PATIENCE;
}

static int ends_within(void *stream, int limit) {
    for (int64_t end = milliseconds() + limit; DRIVER(cuStreamQuery, (void *), stream) == NOT_READY; usleep(20))
        if (milliseconds() > end) return 0;
    return 1;
}

static int host_attribute(int attribute) {
    int value = 0, device = 0;
    DRIVER(cuCtxGetDevice, (int *), &device);
    DRIVER(cuDeviceGetAttribute, (int *, int, int), &value, attribute, device);
    return value;
}

static int blocks_per_sm_here(const Launch *launch) {
    int blocks = 0;
    void *handle = launch->function;
    /* An older driver answers only for a CUfunction, and this may be a CUkernel. */
    for (int tries = 0; tries < 2; tries++) {
        if (!DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *, void *, int, size_t), &blocks, handle,
                    launch->threads, launch->shared))
            break;
        if (DRIVER(cuKernelGetFunction, (void **, void *), &handle, launch->function)) break;
    }
    return blocks;
}

static uint64_t resident_on_card(const Launch *launch) {
    Treatment needs = needs_of(launch);
    if (!needs.registers) needs.registers = block_registers(kernel_attribute(launch->function, REGISTERS), launch->threads);
    return (uint64_t)card.sms * most_blocks_per_sm(launch->threads, needs.shared, needs.registers);
}

static int fits_only_the_card(const Launch *launch) {
    if (launch->blocks % card.sms || launch->blocks > resident) return 0;
    return launch->blocks > (uint64_t)host_attribute(SMS) * blocks_per_sm_here(launch);
}

/* How many SMs to take, so that this GPU holds no fewer blocks than the card; 0 if that would change nothing. */
static int spare_sms(const Launch *launch) {
    if (!resident || launch->blocks <= resident) return 0;
    uint64_t sms = host_attribute(SMS), each = blocks_per_sm_here(launch);
    if (launch->blocks > sms * each) return 0;
    uint64_t kept = (resident + each - 1) / each;
    return kept * each < launch->blocks ? sms - kept : 0;
}

static const Occupier *occupier_here(void) {
    unsigned long long context;
    if (DRIVER(cuCtxGetId, (void *, unsigned long long *), NULL, &context)) return NULL;
    if (recall(&occupiers, context)) return recall(&occupiers, context);
    Occupier made;
    size_t size = (1 + host_attribute(SMS)) * sizeof *made.words;
    if (DRIVER(cuMemHostAlloc, (void *, size_t, unsigned), &made.words, size, PORTABLE_AND_MAPPED)) return NULL;
    if (DRIVER(cuStreamCreate, (void **, unsigned), &made.stream, NON_BLOCKING)) return NULL;
    remember(&occupiers, context, memcpy(malloc(sizeof made), &made, sizeof made));
    return recall(&occupiers, context);
}

static void release(const Occupier *occupier) {
    occupier->words[0] = 1;
    DRIVER(cuStreamSynchronize, (void *), occupier->stream);
}

/* Whether it now holds that many SMs. */
static int occupy(const Occupier *occupier, int sms) {
    void *kernel = own_kernel(OCCUPIER, "gpuequiv_occupy");
    int shared = host_attribute(SHARED_OPT_IN);
    uint64_t nanoseconds = (patience() + 3 * PROMPTLY) * 1000000ull;
    if (!kernel || DRIVER(cuFuncSetAttribute, (void *, int, int), kernel, MOST_DYNAMIC_SHARED, shared)) return 0;
    memset((void *)occupier->words, 0, (1 + sms) * sizeof *occupier->words);
    if (launch_own(kernel, sms, 1, shared, occupier->stream, (void *[]){(void *)&occupier->words, &nanoseconds})) return 0;
    int arrived = 0;
    for (int64_t end = milliseconds() + PROMPTLY; arrived < sms && milliseconds() < end;)
        arrived += occupier->words[1 + arrived];
    if (arrived < sms) release(occupier);
    return arrived == sms;
}

/* The last run that tried this grid, or `CLEARED`. A grid that loses its slot to another is only tried again. */
static uint64_t *last_tried(const Launch *launch) {
    static struct { uint64_t key, run; } grids[GRID_SLOTS];
    uint64_t shape[] = {(uintptr_t)launch->kernel, launch->blocks, launch->threads, launch->shared};
    uint64_t key = hash(shape, sizeof shape), slot = key / 2 % GRID_SLOTS;
    if (grids[slot].key != key) grids[slot].key = key, grids[slot].run = CLEARED - 1;
    return &grids[slot].run;
}

void start_grid(const Launch *launch) {
    const Treatment *treatment = launch->kernel ? treatment_of(launch->kernel->code) : NULL;
    if (!treatment || !strcmp(treatment->reach, "untried")) return;
    if (launch->blocks < (uint64_t)card.sms || launch->blocks > MOST_RESIDENT) return;
    if (launch->cooperative || launch->cluster > 1 || is_capturing()) return;
    uint64_t *tried = last_tried(launch);
    if (*tried == CLEARED || *tried == header->run) return;
    resident = resident_on_card(launch);
    is_crowded = fits_only_the_card(launch) && ends_within(launch->stream, USUAL_PATIENCE);
    int sms = spare_sms(launch);
    *tried = sms ? header->run : CLEARED;
    if (!sms || pthread_mutex_trylock(&lock)) return;
    const Occupier *occupier = occupier_here();
    /* Earlier work may count on every SM, as NVIDIA's libraries do. */
    if (occupier && ends_within(launch->stream, USUAL_PATIENCE) && occupy(occupier, sms))
        occupying = occupier;
    else
        pthread_mutex_unlock(&lock);
}

static void end_hung_process(const Launch *launch) {
    Treatment record = needs_of(launch);
    char why[200];
    snprintf(why, sizeof why, "it had not ended after %d s, and its %lu blocks fit that card at once, but not this GPU",
             TAKEN_FOR_HUNG / 1000, launch->blocks);
    record.reach = "compiled";
    record.why = why;
    record.is_substituted = 1;
    send_record(launch->kernel->code, launch->kernel->name, &record);
    _exit(1);
}

void follow_grid(const Launch *launch, int result) {
    if (is_crowded && !result && !ends_within(launch->stream, TAKEN_FOR_HUNG)) end_hung_process(launch);
    is_crowded = 0;
    if (!occupying) return;
    int has_ended = result || ends_within(launch->stream, patience());
    release(occupying);
    occupying = NULL;
    pthread_mutex_unlock(&lock);
    if (has_ended || !ends_within(launch->stream, PROMPTLY)) {
        *last_tried(launch) = CLEARED;
        return;
    }
    const char *place = treatment_of(launch->kernel->code)->place;
    emit_once("Stalled\t%.480s\t%s\t%lu\t%lu", launch->name, place ? place : launch->kernel->code->origin, launch->blocks,
              resident);
}
