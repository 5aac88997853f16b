/* The C side of toy.py. */
#include "probe.h"

static uint64_t most_blocks;

static void read_limit(void) { most_blocks = number_setting("toy.most_blocks"); }

static void see_load(const Load *load) { emit("ToySaw\tload of %s", load->code->form == CUBIN_FORM ? "a cubin" : "other code"); }

static void check_grid(const Launch *launch) {
    if (most_blocks && launch->blocks > most_blocks) emit("GridTooWide\t%s\t%lu", launch->name, launch->blocks);
}

static void see_launch(const Launch *launch, int result) {
    const unsigned *grid = launch->grid;
    if (most_blocks) emit("ToyLaunch\t%s\t%u %u %u\t%d", launch->name, grid[0], grid[1], grid[2], launch->stream != NULL);
}

static void see_allocation(const Allocation *allocation) { emit("ToySaw\tallocate %zu", allocation->size); }

static void see_free(uint64_t address) { emit("ToySaw\tfree"); }

INSTRUMENT(toy, .before_run = read_limit, .on_load = see_load, .before_launch = check_grid, .after_launch = see_launch,
           .on_allocation = see_allocation, .on_free = see_free)
