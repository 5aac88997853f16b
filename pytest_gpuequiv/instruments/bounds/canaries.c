/* Writes canaries, and checks many at once with a kernel. The caller holds `bounds_lock`. */
#include "bounds.h"

enum { CANARY = 0x7B }; /* a huge number in every floating type, so that reading one shows too */
enum { BATCH = 1 << 16, THREADS = 256 };

typedef struct { uint64_t address, size; } Range;

/* `ranges[0]` is for the answer: the least address that does not hold the canary. */
static const char CHECK[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".entry gpuequiv_check_canaries(.param .u64 ranges, .param .u32 count, .param .u32 canary) {\n"
    "  .reg .u32 index, limit, thread, byte, wanted; .reg .u64 list, at, end; .reg .pred p;\n"
    "  ld.param.u64 list, [ranges];\n"
    "  ld.param.u32 limit, [count];\n"
    "  ld.param.u32 wanted, [canary];\n"
    "  mov.u32 index, %ctaid.x;\n"
    "  mov.u32 thread, %tid.x;\n"
    "  mad.lo.u32 index, index, 256, thread;\n"
    "  setp.ge.u32 p, index, limit;\n"
    "  @p ret;\n"
    "  mad.wide.u32 at, index, 16, list;\n"
    "  ld.global.v2.u64 {at, end}, [at];\n"
    "  add.u64 end, end, at;\n"
    "again:\n"
    "  setp.ge.u64 p, at, end;\n"
    "  @p ret;\n"
    "  ld.global.u8 byte, [at];\n"
    "  setp.ne.u32 p, byte, wanted;\n"
    "  @p red.global.min.u64 [list], at;\n"
    "  add.u64 at, at, 1;\n"
    "  bra again;\n"
    "}\n";

static Range batch[BATCH];
static unsigned batch_size = 1;

static void fill(uint64_t address, size_t size, void *stream) {
    if (size) DRIVER(cuMemsetD8Async, (uint64_t, unsigned char, size_t, void *), address, CANARY, size, stream);
}

void write_canaries(const Block *block, void *stream) {
    fill(block->address - block->canary_before, block->canary_before, stream);
    fill(block->address + block->size, block->canary_after, stream);
}

static uint64_t scratch_of(int device) {
    static Region *scratch[MOST_DEVICES];
    if (!scratch[device]) scratch[device] = new_region(device, PAGE, PAGE);
    if (!scratch[device]) return 0;
    scratch[device]->blocks[0].is_freed = 0;
    return scratch[device]->is_mapped || map_region(scratch[device]) ? scratch[device]->start : 0;
}

static void check_batch(int device, const char *kernel) {
    unsigned count = batch_size, canary = CANARY;
    batch_size = 1;
    uint64_t damaged = UINT64_MAX, scratch = count > 1 ? scratch_of(device) : 0;
    if (!scratch) return;
    batch[0] = (Range){damaged, 0};
    if (DRIVER(cuMemcpyHtoD_v2, (uint64_t, void *, size_t), scratch, batch, count * sizeof *batch)) return;
    launch_own(own_kernel(CHECK, "gpuequiv_check_canaries"), (count + THREADS - 1) / THREADS, THREADS, 0, NULL,
               (void *[]){&scratch, &count, &canary});
    DRIVER(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), &damaged, scratch, sizeof damaged);
    if (damaged == UINT64_MAX) return;

    const Block *block = block_near(damaged);
    report_stray(kernel, "write\x1f", damaged, block);
    /* No later run is to be blamed for these. */
    for (unsigned i = 1; i < count; i++) fill(batch[i].address, batch[i].size, NULL);
    wait_for_device();
}

static void add_to_batch(const Block *block, const char *kernel) {
    if (!block->region->is_mapped) return;
    if (block->canary_before) batch[batch_size++] = (Range){block->address - block->canary_before, block->canary_before};
    if (block->canary_after) batch[batch_size++] = (Range){block->address + block->size, block->canary_after};
    if (batch_size + 2 > BATCH) check_batch(block->region->device, kernel);
}

void check_canaries(int device, Block *queue, const char *kernel) {
    for (Block *block = queue; block; block = block->next) add_to_batch(block, kernel);
    for (Region *region = queue ? NULL : regions; region; region = region->next)
        for (size_t i = 0; region->device == device && i < region->size / region->slot; i++)
            add_to_batch(&region->blocks[i], kernel);
    check_batch(device, kernel);
}
