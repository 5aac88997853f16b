/* Tells the instruments of each allocation and free: the driver's, and the blocks that frameworks reuse. */
#include "probe.h"

static void allocated(Allocation allocation) {
    if (allocation.address && allocation.size) EACH_INSTRUMENT(on_allocation, &allocation);
}

/* A pool has handed out this block. Python calls it for CuPy's. */
EXPORT void gpuequiv_pooled(uint64_t address, size_t size, void *stream) {
    if (!header) return;
    notice_new_run();
    allocated((Allocation){address, size, 1, stream});
}

/* PyTorch hands out blocks that it has kept, without asking the driver. So its allocator's virtual function
 * `DataPtr allocate(size_t)` is replaced with one that reports them. */

typedef struct { uint64_t data, owner[3]; } DataPtr;
typedef struct { uint64_t device, id; } CudaStream;
enum { ALLOCATE_SLOT = 2, CURRENT_DEVICE = -1 }; /* the two destructors come first */

static DataPtr (*allocate)(void *, size_t);
static CudaStream (*current_stream)(int8_t);
static void *(*raw_stream)(const CudaStream *);

static DataPtr allocate_and_report(void *allocator, size_t size) {
    DataPtr block = allocate(allocator, size);
    if (size) {
        own_calls++;
        CudaStream stream = current_stream(CURRENT_DEVICE);
        own_calls--;
        gpuequiv_pooled(block.data, size, raw_stream(&stream));
    }
    return block;
}

/* It is called as the driver allocates, which PyTorch must ask for before it has any block to reuse. */
static void watch_pytorch_allocator(void) {
    static int tried;
    void *library = tried ? NULL : dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (!library || __atomic_exchange_n(&tried, 1, __ATOMIC_RELAXED)) return;
    void ****allocator = dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
    current_stream = dlsym(library, "_ZN3c104cuda20getCurrentCUDAStreamEa");
    raw_stream = dlsym(library, "_ZNK3c104cuda10CUDAStream6streamEv");
    if (!allocator || !*allocator || !current_stream || !raw_stream) return;
    void **slot = &(**allocator)[ALLOCATE_SLOT];
    void *page = (void *)((uintptr_t)slot / getpagesize() * getpagesize());
    if (mprotect(page, getpagesize(), PROT_READ | PROT_WRITE)) return;
    allocate = *slot;
    __atomic_store_n(slot, allocate_and_report, __ATOMIC_RELEASE);
}

void after_memory_call(const ApiCall *call) {
    const char *name = call->function;
    const size_t *words = (const size_t *)call->params;
    if (STARTS(name, "cuMemAlloc") || STARTS(name, "cuMemAddressReserve")) watch_pytorch_allocator();
    if (!strcmp(name, "cuMemAlloc_v2") || !strcmp(name, "cuMemAllocManaged")) {
        allocated((Allocation){*(uint64_t *)words[0], words[1]});
    } else if (!strcmp(name, "cuMemAllocPitch_v2")) {
        allocated((Allocation){*(uint64_t *)words[0], *(size_t *)words[1] * words[3]});
    } else if (STARTS(name, "cuMemAllocAsync")) {
        allocated((Allocation){*(uint64_t *)words[0], words[1], 1, stream_of(call, call->params[2])});
    } else if (STARTS(name, "cuMemAllocFromPoolAsync")) {
        allocated((Allocation){*(uint64_t *)words[0], words[1], 1, stream_of(call, call->params[3])});
    } else if (!strcmp(name, "cuMemFree_v2") || STARTS(name, "cuMemFreeAsync")) {
        EACH_INSTRUMENT(on_free, words[0]);
    }
}
