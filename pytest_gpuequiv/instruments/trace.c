/* Sends every launch, allocation and free, in the order that the program made them. */
#include "probe.h"

static void send_launch(const Launch *launch, int result) {
    const unsigned *grid = launch->grid, *block = launch->block;
    if (result) return;
    emit("Launched\t%.480s\t%u %u %u\t%u %u %u\t%u\t%lu", launch->name, grid[0], grid[1], grid[2], block[0], block[1],
         block[2], launch->shared, (uintptr_t)launch->stream);
}

static void send_allocation(const Allocation *allocation) {
    emit("Allocated\t%lu\t%zu\t%lu", allocation->address, allocation->size, (uintptr_t)allocation->stream);
}

static void send_free(uint64_t address) { emit("Freed\t%lu", address); }

INSTRUMENT(trace, .after_launch = send_launch, .on_allocation = send_allocation, .on_free = send_free)
