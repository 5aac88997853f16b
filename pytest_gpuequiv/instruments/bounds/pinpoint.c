/* In the rerun of a run that went astray: waits for each launch, and has the user's kernels check each address. */
#include "bounds.h"

enum { PORTABLE_AND_MAPPED = 3 };

/* checks.py reads the first two on the device, and writes the third. */
typedef struct { uint64_t start, end; } Bounds; /* of the block that a page of the arena belongs to */
typedef struct { uint64_t arena, table, report, strays; } Addresses;
typedef struct { uint64_t address, site; } Report;

static int is_on, has_reported;
static Region *table; /* a `Bounds` for each page */
static volatile Report *report;
static char rewritten; /* a table of handles: the PTX of each `Code` */
static const char *(*python_line)(void);

static void switch_on(void) { is_on = 1; }

static void forget_report(void) {
    has_reported = 0;
    if (report) report->address = 0;
}

EXPORT void gpuequiv_ask_python_for_lines(const char *(*function)(void)) { python_line = function; }

const char *allocation_origin(const Allocation *allocation) {
    if (!is_on) return NULL;
    return python_line ? python_line() : allocation->asker ? basename(allocation->asker->path) : NULL;
}

static int make_table(int device) {
    if (table) return table->is_mapped;
    table = new_region(device, ARENA_PAGES * sizeof(Bounds), ARENA_PAGES * sizeof(Bounds));
    if (!table || !map_region(table)) return 0;
    table->blocks[0].is_freed = 0;
    DRIVER(cuMemsetD8_v2, (uint64_t, unsigned char, size_t), table->start, 0, table->size);
    DRIVER(cuMemHostAlloc, (volatile Report **, size_t, unsigned), &report, sizeof *report, PORTABLE_AND_MAPPED);
    forget_report();
    return 1;
}

/* A page whose end is 0 is not checked. One of a freed block holds no address at all. */
void publish_bounds(const Block *block) {
    const Region *region = block->region;
    if (!is_on || !is_guarded(block) || !make_table(region->device)) return;
    size_t pages = region->size / PAGE + 2 * GUARD_PAGES, first = (region->start - arena) / PAGE - GUARD_PAGES;
    Bounds *bounds = malloc(pages * sizeof *bounds);
    for (size_t i = 0; i < pages; i++) bounds[i] = (Bounds){block->address, block->address + (block->is_freed ? 0 : block->size)};
    DRIVER(cuMemcpyHtoD_v2, (uint64_t, void *, size_t), table->start + first * sizeof *bounds, bounds, pages * sizeof *bounds);
    wait_for_device();
    free(bounds);
}

static void add_checks(const Load *load) {
    remember(&rewritten, (uintptr_t)load->code, load_rewritten(load, "pytest_gpuequiv.instruments.bounds.checks:with_checks"));
}

static const char *ptx_of(const Launch *launch) {
    return launch->kernel ? recall(&rewritten, (uintptr_t)launch->kernel->code) : NULL;
}

static void start_checks(const Launch *launch) {
    uint64_t variable = report && !is_capturing() && ptx_of(launch) ? variable_of(launch, "gpuequiv_bounds") : 0;
    if (!variable) return;
    Addresses addresses = {arena, table->start, (uintptr_t)report};
    DRIVER(cuMemcpyHtoD_v2, (uint64_t, void *, size_t), variable, &addresses, sizeof addresses);
    wait_for_device();
}

static __thread const Launch *launching;

typedef struct { const Block *block; int argument; } Search;

static void note_argument(uint64_t address, int argument, void *data) {
    Search *search = data;
    if (block_at(address) == search->block && search->argument < 0) search->argument = argument;
}

static int is_users(const Launch *launch) { return launch->kernel && (launch->kernel->code->is_users || ptx_of(launch)); }

/* The fields of `StrayAccess`, in instrument.py. `site` holds two of them: the verb, and the source line. */
void report_stray(const char *kernel, const char *site, uint64_t address, const Block *block) {
    static const Block unknown;
    Search search = {block, -1};
    if (launching && block) each_pointer_in(launching, note_argument, &search);
    if (!block) block = &unknown;
    emit_once("StrayAccess\t%.480s\t%d\t%.1000s\t%lu\t%lu\t%zu\t%d\t%d\t%.1000s", kernel,
              launching && is_users(launching), site, address, block->address, block->size, block->is_freed,
              search.argument, block->origin ? block->origin : "");
}

/* checks.py describes each site in a comment. */
static char *describe_site(const char *ptx, uint64_t site) {
    char marker[64];
    snprintf(marker, sizeof marker, "// gpuequiv site %lu ", site);
    const char *found = strstr(ptx, marker);
    char *text = found ? copy_line(found + strlen(marker)) : strdup(" ");
    *strchr(text, ' ') = '\x1f';
    return text;
}

/* A graph's kernels run as one, so the graph is blamed, and counts as the user's if any kernel in it is. */
static void check_launch(const Launch *launch, int result) {
    if (result || has_reported || is_capturing() || !(launch->call || is_users(launch))) return;
    int error = wait_for_device(), device = current_device();
    const char *name = launch->call ? launch->name : "a CUDA graph";
    pthread_mutex_lock(&bounds_lock);
    launching = launch;
    const char *ptx = launch->call ? ptx_of(launch) : NULL;
    if (report && report->address)
        report_stray(name, ptx ? describe_site(ptx, report->site) : "\x1f", report->address, block_near(report->address));
    else if (error == ILLEGAL_ADDRESS)
        report_stray(name, "\x1f", 0, NULL);
    else if (!error && device >= 0)
        check_canaries(device, NULL, name);
    launching = NULL;
    has_reported = error || (report && report->address);
    pthread_mutex_unlock(&bounds_lock);
}

INSTRUMENT(pinpoint, .start = switch_on, .before_run = forget_report, .rewrite = add_checks,
           .before_launch = start_checks, .after_launch = check_launch)
