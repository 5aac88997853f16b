/* Hands out regions of the arena, and maps device memory to them. The caller holds `bounds_lock`. */
#include "bounds.h"

enum { PINNED = 1, ON_DEVICE = 1, READ_WRITE = 3 };

typedef struct { int type, id; } Location;
typedef struct { int type, handle_types; Location location; void *windows; uint64_t flags; } Properties;
typedef struct { Location location; int flags; } Access;

uint64_t arena;
Region *regions;
static Region *owners[ARENA_PAGES];
static size_t pages_used, mapped[MOST_DEVICES];

Region *new_region(int device, size_t size, size_t slot) {
    size_t pages = size / PAGE + 2 * GUARD_PAGES;
    if (!arena)
        DRIVER(cuMemAddressReserve, (uint64_t *, size_t, size_t, uint64_t, uint64_t), &arena,
               (size_t)ARENA_PAGES * PAGE, PAGE, 0, 0);
    if (!arena || pages_used + pages > ARENA_PAGES) return NULL;

    Region *region = calloc(1, sizeof *region + size / slot * sizeof(Block));
    *region = (Region){arena + (pages_used + GUARD_PAGES) * PAGE, size, slot, device, 0, regions};
    for (size_t i = 0; i < size / slot; i++) region->blocks[i] = (Block){.region = region, .is_freed = 1};
    while (pages--) owners[pages_used++] = region;
    return regions = region;
}

/* The driver's own allocations are open to peers once the program asks. These must be opened beforehand. */
static void open_to_peers(const Region *region) {
    int count = 0, can = 0;
    DRIVER(cuDeviceGetCount, (int *), &count);
    for (int peer = 0; peer < count; peer++) {
        Access access = {{ON_DEVICE, peer}, READ_WRITE};
        if (peer == region->device || DRIVER(cuDeviceCanAccessPeer, (int *, int, int), &can, peer, region->device)) continue;
        if (can) DRIVER(cuMemSetAccess, (uint64_t, size_t, Access *, size_t), region->start, region->size, &access, 1);
    }
}

int map_region(Region *region) {
    Properties properties = {PINNED, 0, {ON_DEVICE, region->device}};
    Access access = {properties.location, READ_WRITE};
    uint64_t memory;
    if (DRIVER(cuMemCreate, (uint64_t *, size_t, Properties *, uint64_t), &memory, region->size, &properties, 0)) return 0;
    int error = DRIVER(cuMemMap, (uint64_t, size_t, size_t, uint64_t, uint64_t), region->start, region->size, 0, memory, 0);
    DRIVER(cuMemRelease, (uint64_t), memory); /* the mapping keeps it */
    if (error) return 0;
    region->is_mapped = 1;
    mapped[region->device] += region->size;
    if (DRIVER(cuMemSetAccess, (uint64_t, size_t, Access *, size_t), region->start, region->size, &access, 1)) {
        unmap_region(region);
        return 0;
    }
    open_to_peers(region);
    return 1;
}

void unmap_region(Region *region) {
    if (!region->is_mapped) return;
    DRIVER(cuMemUnmap, (uint64_t, size_t), region->start, region->size);
    region->is_mapped = 0;
    mapped[region->device] -= region->size;
}

size_t mapped_bytes(int device) { return mapped[device]; }

Block *block_near(uint64_t address) {
    uint64_t page = (address - arena) >> PAGE_SHIFT;
    Region *region = arena && page < ARENA_PAGES ? owners[page] : NULL;
    if (!region) return NULL;
    size_t offset = address < region->start ? 0 : address - region->start;
    return &region->blocks[(offset < region->size ? offset : region->size - 1) / region->slot];
}

Block *block_at(uint64_t address) {
    Block *block = block_near(address);
    return block && address - block->address < block->size ? block : NULL;
}
