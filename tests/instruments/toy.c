/* The C side of toy.py. */
#include "probe.h"

static uint64_t most_blocks;

static void read_limit(void) { most_blocks = number_setting("toy.most_blocks"); }

static void see_load(const Load *load) { emit("ToySaw\tload of %s", load->code->form == CUBIN_FORM ? "a cubin" : "other code"); }

static void check_grid(const Launch *launch) {
    if (most_blocks && launch->blocks > most_blocks) emit("GridTooWide\t%s\t%lu", launch->name, launch->blocks);
}

INSTRUMENT(toy, .before_run = read_limit, .on_load = see_load, .before_launch = check_grid)
