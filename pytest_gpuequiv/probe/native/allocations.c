/* Tells the instruments of each allocation and free: the driver's, and the blocks that frameworks reuse. */
#include "probe.h"

static void allocated(Allocation allocation) {
    if (allocation.address && allocation.size) EACH_INSTRUMENT(on_allocation, &allocation);
}

static int any_instrument_moves(void) {
    for (Instrument *each = instruments; each; each = each->next)
        if (each->move_allocation) return 1;
    return 0;
}

/* Gives the address that the program is to use for a pool's block. Python calls this and the next for CuPy's. */
EXPORT uint64_t gpuequiv_move(uint64_t address, size_t size, void *stream) {
    Allocation allocation = {address, size, 1, stream};
    if (!header || own_calls || !address || !size) return address;
    notice_new_run();
    EACH_INSTRUMENT(move_allocation, &allocation);
    return allocation.address;
}

EXPORT uint64_t gpuequiv_move_back(uint64_t address) {
    EACH_INSTRUMENT(move_back, &address);
    return address;
}

/* A pool has handed out this block. Python calls it for CuPy's. */
EXPORT void gpuequiv_pooled(uint64_t address, size_t size, void *stream) {
    if (!header || own_calls) return;
    notice_new_run();
    allocated((Allocation){address, size, 1, stream});
}

/* PyTorch hands out blocks that it has kept, without asking the driver. So its allocator's virtual function
 * `DataPtr allocate(size_t)` is replaced with one that reports them. */

typedef struct { uint64_t data; void (*deleter)(uint64_t); uint64_t context, device; } DataPtr;
typedef struct { uint64_t device, id; } CudaStream;
enum { ALLOCATE_SLOT = 2, IS_SIMPLE_SLOT, RAW_DELETER_SLOT }; /* the two destructors come first */
enum { CURRENT_DEVICE = -1 };

static DataPtr (*allocate)(void *, size_t);
static CudaStream (*current_stream)(int8_t);
static void *(*raw_stream)(const CudaStream *);

static void (*delete_original)(uint64_t);

static void delete_moved(uint64_t address) { delete_original(gpuequiv_move_back(address)); }

/* The original stays in PyTorch's books, so its statistics and limits hold. It leaves a block with another
 * deleter alone in `record_stream`, so whoever moved the block must not reuse it while any stream may. */
static void move_block(DataPtr *block, size_t size, void *stream) {
    if (block->context != block->data) return;
    uint64_t address = gpuequiv_move(block->data, size, stream);
    if (address == block->data) return;
    delete_original = block->deleter;
    *block = (DataPtr){address, delete_moved, address, block->device};
}

static DataPtr allocate_and_report(void *allocator, size_t size) {
    DataPtr block = allocate(allocator, size);
    if (size) {
        own_calls++;
        CudaStream stream = current_stream(CURRENT_DEVICE);
        own_calls--;
        move_block(&block, size, raw_stream(&stream));
        gpuequiv_pooled(block.data, size, raw_stream(&stream));
    }
    return block;
}

static void replace_slot(void **slot, void *function) {
    void *page = (void *)((uintptr_t)slot / getpagesize() * getpagesize());
    if (!mprotect(page, getpagesize(), PROT_READ | PROT_WRITE)) __atomic_store_n(slot, function, __ATOMIC_RELEASE);
}

static void *raw_deleter(void *allocator) { return delete_moved; }

/* An extension that takes a block by `raw_allocate` frees it with whatever `raw_deleter` returns. */
static void replace_raw_deleter(void *library, void ***allocator) {
    void **table = *allocator, *is_simple = dlsym(library, "_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE");
    if (!is_simple || table[IS_SIMPLE_SLOT] != is_simple) return; /* the table is not laid out as expected */
    delete_original = ((void *(*)(void *))table[RAW_DELETER_SLOT])(allocator);
    if (delete_original) replace_slot(&table[RAW_DELETER_SLOT], raw_deleter);
}

/* It is called as the driver allocates, which PyTorch must ask for before it has any block to reuse. A patch
 * calls it earlier, where the very first block matters too. */
EXPORT void gpuequiv_watch_pytorch(void) {
    static int tried;
    void *library = tried ? NULL : dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (!library || __atomic_exchange_n(&tried, 1, __ATOMIC_RELAXED)) return;
    void ****allocator = dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
    current_stream = dlsym(library, "_ZN3c104cuda20getCurrentCUDAStreamEa");
    raw_stream = dlsym(library, "_ZNK3c104cuda10CUDAStream6streamEv");
    if (!allocator || !*allocator || !current_stream || !raw_stream) return;
    void **slot = &(**allocator)[ALLOCATE_SLOT];
    allocate = *slot;
    if (any_instrument_moves()) replace_raw_deleter(library, *allocator);
    replace_slot(slot, allocate_and_report);
}

/* `result` is where the driver has written the new address for the program. */
static void allocated_by_driver(uint64_t *result, Allocation allocation) {
    allocation.address = *result;
    if (allocation.address && allocation.size && any_instrument_moves()) {
        allocation.asker = caller();
        EACH_INSTRUMENT(move_allocation, &allocation);
        *result = allocation.address;
    }
    allocated(allocation);
}

static int is_free(const char *name) { return !strcmp(name, "cuMemFree_v2") || STARTS(name, "cuMemFreeAsync"); }

static __thread uint64_t freeing; /* the address as the program knows it */

void before_memory_call(const ApiCall *call) {
    EACH_INSTRUMENT(before_memory_call, call);
    if (!is_free(call->function)) return;
    freeing = *(const uint64_t *)call->params;
    EACH_INSTRUMENT(move_back, (uint64_t *)call->params);
}

void after_memory_call(const ApiCall *call) {
    const char *name = call->function;
    const size_t *words = (const size_t *)call->params;
    if (STARTS(name, "cuMemAlloc") || STARTS(name, "cuMemAddressReserve")) gpuequiv_watch_pytorch();
    if (!strcmp(name, "cuMemAlloc_v2")) {
        allocated_by_driver(call->params[0], (Allocation){0, words[1]});
    } else if (!strcmp(name, "cuMemAllocManaged")) {
        allocated((Allocation){*(uint64_t *)words[0], words[1]});
    } else if (!strcmp(name, "cuMemAllocPitch_v2")) {
        allocated_by_driver(call->params[0], (Allocation){0, *(size_t *)words[1] * words[3]});
    } else if (STARTS(name, "cuMemAllocAsync")) {
        allocated_by_driver(call->params[0], (Allocation){0, words[1], 1, stream_of(call, call->params[2])});
    } else if (STARTS(name, "cuMemAllocFromPoolAsync")) {
        allocated_by_driver(call->params[0], (Allocation){0, words[1], 1, stream_of(call, call->params[3])});
    } else if (is_free(name)) {
        EACH_INSTRUMENT(on_free, freeing);
    }
}
