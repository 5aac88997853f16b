/* Moves each allocation against unmapped memory, and decides when a freed block may be used again.
 *
 * Some stream may still be using a freed block, so it waits in quarantine until the device has been idle.
 */
#include "bounds.h"

enum { END = 1, START = 2 }; /* the side of a block that is guarded */
enum { MOST_DEVICES = 64, CLASSES = 256, POINTER_DEVICE = 9 };
enum { CANARY_BYTES = 64, SMALL_MARGIN = 256, LARGEST_SMALL = PAGE / 4 - 2 * SMALL_MARGIN };
/* Alignments: that of the widest load, the least that XLA takes, and that of PyTorch's and CuPy's own blocks. */
enum { TIGHT_ALIGNMENT = 16, XLA_ALIGNMENT = 256, USUAL_ALIGNMENT = 512 };
enum { QUARANTINE_BLOCKS = 128 };
/* Shares of the device's memory. A guarded block takes a whole page at least. */
enum { SHARE_MAPPED = 4, SHARE_FOR_SMALL = 16, SHARE_LEFT_FREE = 4, SHARE_IDLE = 64 };

typedef struct { Block *first, *last; size_t count, bytes; } Queue;

typedef struct {
    size_t total;        /* of the device's memory */
    size_t small_guarded; /* the live blocks that have a page each, though they would fit many to a page */
    Queue quarantine;
    Queue ready[CLASSES], unmapped[CLASSES]; /* by the size of their slots */
} Heap;

pthread_mutex_t bounds_lock = PTHREAD_MUTEX_INITIALIZER;
static Heap *heaps[MOST_DEVICES];
static int side, alignment, pauses;
static struct { uint64_t guarded, with_canaries, unchecked; } counts, reported;
static pid_t owner;

static void push(Queue *queue, Block *block) {
    block->next = NULL;
    *(queue->count++ ? &queue->last->next : &queue->first) = block;
    queue->last = block;
    queue->bytes += block->region->slot;
}

static Block *pop(Queue *queue) {
    if (!queue->count) return NULL;
    Block *block = queue->first;
    queue->first = block->next;
    queue->count--;
    queue->bytes -= block->region->slot;
    return block;
}

/* Small slots are powers of two. Those of whole pages come in eight sizes for each doubling. */
static size_t slot_for(size_t size) {
    size_t step = PAGE;
    while (step * 16 < size) step *= 2;
    return (size + step - 1) / step * step;
}

static size_t small_slot_for(size_t size) {
    size_t slot = 4 * SMALL_MARGIN;
    while (slot < size + 2 * SMALL_MARGIN) slot *= 2;
    return slot;
}

static int class_of(size_t slot) {
    int doubling = 63 - __builtin_clzl(slot);
    return (doubling - 10) * 8 + (slot >> (doubling - 3) & 7);
}

static int is_guarded(const Block *block) { return block->region->slot == block->region->size; }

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

/* The device must be idle, and the blocks' canaries checked. */
static void end_quarantine(Heap *heap) {
    for (Block *block; (block = pop(&heap->quarantine));) {
        block->canary_before = block->canary_after = 0;
        push(&(block->region->is_mapped ? heap->ready : heap->unmapped)[class_of(block->region->slot)], block);
    }
}

static void drain_quarantine(Heap *heap, int device) {
    if (!heap->quarantine.count || wait_for_device()) return;
    check_canaries(device, heap->quarantine.first, "");
    end_quarantine(heap);
}

/* Gives idle memory back, the largest blocks first, until at most `kept` bytes are left. */
static void trim(Heap *heap, size_t kept) {
    size_t idle = 0;
    for (int class = class_of(PAGE); class < CLASSES; class++) idle += heap->ready[class].bytes;
    for (int class = CLASSES - 1; class >= class_of(PAGE); class--) {
        for (Block *block; idle > kept && (block = pop(&heap->ready[class]));) {
            idle -= block->region->size;
            unmap_region(block->region);
            push(&heap->unmapped[class], block);
        }
    }
}

static int has_room(const Heap *heap, int device, size_t size) {
    size_t available = 0, total;
    if (mapped_bytes(device) + size > heap->total / SHARE_MAPPED) return 0;
    DRIVER(cuMemGetInfo_v2, (size_t *, size_t *), &available, &total);
    return available > size + heap->total / SHARE_LEFT_FREE;
}

static Block *new_block(Heap *heap, int device, size_t slot) {
    size_t size = slot < PAGE ? PAGE : slot;
    if (!has_room(heap, device, size)) {
        drain_quarantine(heap, device);
        if (heap->ready[class_of(slot)].count) return pop(&heap->ready[class_of(slot)]);
        trim(heap, 0);
        if (!has_room(heap, device, size)) return NULL;
    }
    Queue *unmapped = &heap->unmapped[class_of(slot)];
    Region *region = unmapped->count ? pop(unmapped)->region : new_region(device, size, slot);
    if (!region) return NULL;
    if (!map_region(region)) {
        push(unmapped, region->blocks);
        return NULL;
    }
    for (size_t i = 1; i < size / slot; i++) push(&heap->ready[class_of(slot)], &region->blocks[i]);
    return region->blocks;
}

static Block *take_block(Heap *heap, int device, size_t slot) {
    if (class_of(slot) >= CLASSES) return NULL;
    Queue *ready = &heap->ready[class_of(slot)];
    int is_full = heap->quarantine.count >= QUARANTINE_BLOCKS || heap->quarantine.bytes > heap->total / SHARE_IDLE;
    if (!ready->count && is_full) drain_quarantine(heap, device);
    Block *block = ready->count ? pop(ready) : new_block(heap, device, slot);
    if (!block || block->region->is_mapped || map_region(block->region)) return block;
    push(&heap->unmapped[class_of(slot)], block);
    return NULL;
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
    if (device < 0 || !heaps[device] || is_capturing()) return;
    if (wait_for_device()) return; /* again, since another thread may have given it work meanwhile */
    check_canaries(device, NULL, "");
    if (heaps[device]->quarantine.bytes > heaps[device]->total / SHARE_IDLE) end_quarantine(heaps[device]);
    trim(heaps[device], heaps[device]->total / SHARE_IDLE);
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

static Heap *heap_of(int device) {
    if (!owner) atexit(check_at_exit); /* now, so that it runs before CUDA shuts down */
    owner = getpid();
    if (!heaps[device]) {
        size_t available;
        heaps[device] = calloc(1, sizeof(Heap));
        DRIVER(cuMemGetInfo_v2, (size_t *, size_t *), &available, &heaps[device]->total);
    }
    return heaps[device];
}

static Block *block_for(const Allocation *allocation) {
    int device = pauses || is_capturing() ? -1 : device_of(allocation->address);
    if (device < 0) return NULL;
    Heap *heap = heap_of(device);
    int is_small = allocation->size <= LARGEST_SMALL;
    Block *block = NULL;
    if (!is_small || heap->small_guarded * PAGE < heap->total / SHARE_FOR_SMALL)
        block = take_block(heap, device, slot_for(allocation->size));
    heap->small_guarded += block && is_small;
    return block || !is_small ? block : take_block(heap, device, small_slot_for(allocation->size));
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
    Block *block = block_for(allocation);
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
        Heap *heap = heaps[block->region->device];
        *address = block->original;
        block->is_freed = 1;
        heap->small_guarded -= is_guarded(block) && block->size <= LARGEST_SMALL;
        push(&heap->quarantine, block);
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
    if (side && may_end_context(call)) lock_and_check_all();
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
