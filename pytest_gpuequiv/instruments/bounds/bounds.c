/* Moves each allocation against unmapped memory, and watches for the faults that follow. */
#include "bounds.h"

enum { END = 1, START = 2 }; /* the side of a block that is guarded */
enum { CANARY_BYTES = 64, POINTER_DEVICE = 9 };
/* Alignments: that of the widest load, the least that XLA takes, and that of PyTorch's and CuPy's own blocks. */
enum { TIGHT_ALIGNMENT = 16, XLA_ALIGNMENT = 256, USUAL_ALIGNMENT = 512 };

pthread_mutex_t bounds_lock = PTHREAD_MUTEX_INITIALIZER;
static int side, alignment, pauses;
static struct { uint64_t guarded, with_canaries, unchecked; } counts, reported;
static pid_t owner;

int current_device(void) {
    int device;
    return DRIVER(cuCtxGetDevice, (int *), &device) || device >= MOST_DEVICES ? -1 : device;
}

static void note_error(int error) {
    if (error == ILLEGAL_ADDRESS) emit_once("IllegalAddress");
}

int wait_for_device(void) {
    int error = DRIVER(cuCtxSynchronize, (void));
    note_error(error);
    return error;
}

static void place(Block *block, const Allocation *allocation) {
    const Region *region = block->region;
    size_t size = allocation->size, step = allocation->asker && !allocation->asker->is_users ? XLA_ALIGNMENT : alignment;
    size_t padded = (size + step - 1) / step * step;
    *block = (Block){block->region, region->start, allocation->address, size};
    if (!is_guarded(block)) {
        block->address += (block - region->blocks) * region->slot + SMALL_MARGIN;
        block->canary_before = block->canary_after = CANARY_BYTES;
    } else if (side == END) {
        block->address += region->size - padded;
        block->canary_after = padded - size;
    }
}

static void report_counts(void) {
    if (!memcmp(&counts, &reported, sizeof counts)) return;
    emit("BlocksChecked\t%lu\t%lu\t%lu", counts.guarded - reported.guarded,
         counts.with_canaries - reported.with_canaries, counts.unchecked - reported.unchecked);
    reported = counts;
}

/* The program has waited for the device, so this costs little. */
static void check_all(void) {
    int device = current_device();
    if (device >= 0 && !is_capturing()) check_heap(device);
    report_counts();
}

static void check_at_exit(void) {
    if (getpid() != owner || pthread_mutex_trylock(&bounds_lock)) return;
    check_all();
    report_counts();
    pthread_mutex_unlock(&bounds_lock);
}

/* The device of this memory, if the current context is on it. A pool may serve a thread that has none yet. */
static int device_of(uint64_t address) {
    int device = -1;
    void *context = NULL;
    DRIVER(cuPointerGetAttribute, (int *, int, uint64_t), &device, POINTER_DEVICE, address);
    if (device >= 0 && current_device() < 0 && !DRIVER(cuDevicePrimaryCtxRetain, (void **, int), &context, device))
        DRIVER(cuCtxSetCurrent, (void *), context);
    return device == current_device() ? device : -1;
}

static Block *new_place(const Allocation *allocation) {
    int device = pauses || is_capturing() ? -1 : device_of(allocation->address);
    if (device < 0) return NULL;
    if (!owner) atexit(check_at_exit); /* now, so that it runs before CUDA shuts down */
    owner = getpid();
    return block_for(device, allocation->size);
}

/* A pool's blocks are moved, and not the memory that it cuts them from. NVIDIA's libraries keep their own. */
static int is_wanted(const Allocation *allocation) {
    const Segment *asker = allocation->asker;
    return !asker || asker->is_users || strstr(asker->path, "/jax");
}

static void move_allocation(Allocation *allocation) {
    if (!side || !is_wanted(allocation)) return;
    const char *origin = allocation_origin(allocation); /* it may need Python's lock, so ours comes after */
    pthread_mutex_lock(&bounds_lock);
    Block *block = new_place(allocation);
    if (block) {
        place(block, allocation);
        block->origin = origin;
        write_canaries(block, allocation->stream);
        publish_bounds(block);
        allocation->address = block->address;
    }
    ++*(!block ? &counts.unchecked : is_guarded(block) ? &counts.guarded : &counts.with_canaries);
    if (!reported.guarded) report_counts(); /* the process may not end well enough to say more */
    pthread_mutex_unlock(&bounds_lock);
}

static void move_back(uint64_t *address) {
    pthread_mutex_lock(&bounds_lock);
    Block *block = block_near(*address);
    if (block && block->address == *address && !block->is_freed) {
        *address = block->original;
        free_block(block);
    }
    pthread_mutex_unlock(&bounds_lock);
}

/* Unmapping every freed block would be slow. So that waits until one of the user's kernels is given one. */
static void unmap_if_freed(uint64_t address, int argument, void *unused) {
    Block *block = block_at(address);
    if (!block || !block->is_freed) return;
    Region *region = block->region;
    if (!is_guarded(block) || !region->is_mapped || region->device != current_device()) return;
    if (wait_for_device()) return;
    unmap_region(region);
    publish_bounds(block);
}

static void expose_freed_blocks(const Launch *launch) {
    if (!side || !launch->kernel || !launch->kernel->code->is_users || is_capturing()) return;
    pthread_mutex_lock(&bounds_lock);
    each_pointer_in(launch, unmap_if_freed, NULL);
    pthread_mutex_unlock(&bounds_lock);
}

static void watch_launch(const Launch *launch, int result) {
    if (side) note_error(result);
}

static void lock_and_check_all(void) {
    pthread_mutex_lock(&bounds_lock);
    check_all();
    pthread_mutex_unlock(&bounds_lock);
}

/* Many programs end with `cudaDeviceReset`, after which no canary can be read. */
static void check_before_reset(const ApiCall *call) {
    if (side && ends_context(call)) lock_and_check_all();
}

static void watch_call(const ApiCall *call) {
    if (!side) return;
    note_error(*call->result);
    if (STARTS(call->function, "cuIpcGetMemHandle") && *call->result)
        emit_once("Cause\tunavailable\tit shares device memory with another process, which guarded memory cannot do.");
    if (!*call->result && STARTS(call->function, "cuCtxSynchronize")) lock_and_check_all();
}

static void read_settings(void) {
    side = number_setting("bounds.side");
    alignment = number_setting("usual_alignment.on") ? USUAL_ALIGNMENT : TIGHT_ALIGNMENT;
    memset(&counts, 0, sizeof counts);
    reported = counts;
}

/* Python calls this around a private pool of PyTorch's, whose blocks must stay where they are. */
EXPORT void gpuequiv_pause_bounds(int change) { __atomic_fetch_add(&pauses, change, __ATOMIC_RELAXED); }

INSTRUMENT(bounds, .start = read_settings, .before_run = read_settings, .move_allocation = move_allocation,
           .move_back = move_back, .before_launch = expose_freed_blocks, .after_launch = watch_launch,
           .before_call = check_before_reset, .after_call = watch_call)
