/* Finds a block for each allocation, and decides when a freed one may be used again. The caller holds `bounds_lock`.
 *
 * Some stream may still be using a freed block, so it waits in quarantine until the device has been idle.
 * Mapping memory, or asking how much is free, takes a lock that all of the machine's processes share. So a block
 * stays mapped for reuse, and may serve a smaller allocation.
 */
#include "bounds.h"

enum { CLASSES = 256, LARGER_CLASSES = 16 }; /* a block may be two doublings too large */
enum { LARGEST_SMALL = PAGE / 4 - 2 * SMALL_MARGIN, QUARANTINE_BLOCKS = 64 };
/* Shares of the device's memory. A guarded block takes a whole page at least. */
enum { SHARE_MAPPED = 4, SHARE_FOR_SMALL = 16, SHARE_IDLE = 16, SHARE_IN_QUARANTINE = 128 };

typedef struct { Block *first, *last; size_t count, bytes; } Queue;

typedef struct {
    size_t total;         /* of the device's memory */
    size_t small_guarded; /* the live blocks that have a page each, though they would fit many to a page */
    size_t room;          /* what may be mapped before the driver is asked again how much is free */
    size_t may_idle;      /* what may stay mapped for reuse, by the driver's last answer */
    Queue quarantine;
    Queue ready[CLASSES], unmapped[CLASSES]; /* by the size of their slots */
} Heap;

static Heap *heaps[MOST_DEVICES];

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

static size_t idle_bytes(const Heap *heap) {
    size_t idle = 0;
    for (int class = class_of(PAGE); class < CLASSES; class++) idle += heap->ready[class].bytes;
    return idle;
}

/* Gives idle memory back, the largest blocks first, until at most `kept` bytes are left. */
static void trim(Heap *heap, size_t kept) {
    for (int class = CLASSES - 1; class >= class_of(PAGE); class--) {
        for (Block *block; idle_bytes(heap) > kept && (block = pop(&heap->ready[class]));) {
            unmap_region(block->region);
            push(&heap->unmapped[class], block);
        }
    }
}

static size_t free_bytes(void) {
    size_t available = 0, total;
    DRIVER(cuMemGetInfo_v2, (size_t *, size_t *), &available, &total);
    return available;
}

static size_t least(size_t one, size_t other) { return one < other ? one : other; }

/* As much must stay free as the mode takes. Other processes allocate too, so an answer is good only for a while. */
static int take_room(Heap *heap, int device, size_t size) {
    size_t mapped = mapped_bytes(device);
    if (mapped + size > heap->total / SHARE_MAPPED) return 0;
    if (heap->room < size) {
        size_t available = free_bytes();
        heap->room = available > mapped ? least((available - mapped) / 2, size + heap->total / SHARE_IN_QUARANTINE) : 0;
    }
    if (heap->room < size) return 0;
    heap->room -= size;
    return 1;
}

/* A guarded block lies against one end of its region, so the region may be larger than it needs. */
static Block *ready_block(Heap *heap, size_t slot) {
    int last = class_of(slot) + (slot < PAGE ? 0 : LARGER_CLASSES);
    for (int class = class_of(slot); class <= last && class < CLASSES; class++)
        if (heap->ready[class].count) return pop(&heap->ready[class]);
    return NULL;
}

static int quarantine_is_full(const Heap *heap) {
    return heap->quarantine.count >= QUARANTINE_BLOCKS || heap->quarantine.bytes > heap->total / SHARE_IN_QUARANTINE;
}

static Block *new_block(Heap *heap, int device, size_t slot) {
    size_t size = slot < PAGE ? PAGE : slot;
    if (!take_room(heap, device, size)) {
        drain_quarantine(heap, device);
        Block *block = ready_block(heap, slot);
        if (block || !idle_bytes(heap)) return block;
        trim(heap, 0);
        if (!take_room(heap, device, size)) return NULL;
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
    Block *block = ready_block(heap, slot);
    if (!block && quarantine_is_full(heap)) {
        drain_quarantine(heap, device);
        block = ready_block(heap, slot);
    }
    if (!block) block = new_block(heap, device, slot);
    if (!block || block->region->is_mapped || map_region(block->region)) return block;
    push(&heap->unmapped[class_of(block->region->slot)], block);
    return NULL;
}

static Heap *heap_of(int device) {
    if (!heaps[device]) {
        size_t available;
        heaps[device] = calloc(1, sizeof(Heap));
        DRIVER(cuMemGetInfo_v2, (size_t *, size_t *), &available, &heaps[device]->total);
    }
    return heaps[device];
}

Block *block_for(int device, size_t size) {
    Heap *heap = heap_of(device);
    int is_small = size <= LARGEST_SMALL;
    Block *block = NULL;
    if (!is_small || heap->small_guarded * PAGE < heap->total / SHARE_FOR_SMALL)
        block = take_block(heap, device, slot_for(size));
    heap->small_guarded += block && is_small;
    return block || !is_small ? block : take_block(heap, device, small_slot_for(size));
}

void free_block(Block *block) {
    Heap *heap = heaps[block->region->device];
    block->is_freed = 1;
    heap->small_guarded -= is_guarded(block) && block->size <= LARGEST_SMALL;
    push(&heap->quarantine, block);
}

void check_heap(int device) {
    Heap *heap = heaps[device];
    if (!heap || wait_for_device()) return;
    check_canaries(device, NULL, "");
    if (quarantine_is_full(heap)) end_quarantine(heap);
    if (idle_bytes(heap) <= heap->may_idle + heap->total / SHARE_IN_QUARANTINE) return;
    heap->may_idle = least(heap->total / SHARE_IDLE, free_bytes() / 4);
    trim(heap, heap->may_idle);
}
