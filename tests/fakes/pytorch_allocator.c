/* A mock of libc10_cuda.so: the symbols through which the probe finds PyTorch's allocator, and one cached block. */
#include <stddef.h>
#include <stdint.h>

typedef struct { void *data; uint64_t owner[3]; } DataPtr;
typedef struct { uint64_t device, id; } Stream;
int cuMemAlloc_v2(void **, size_t);

static DataPtr allocate(void *self, size_t size) {
    static void *kept;
    if (!kept) cuMemAlloc_v2(&kept, 2 << 20);
    return (DataPtr){kept};
}

static void *table[] = {0, 0, allocate}, **object = table;
void ***_ZN3c104cuda20CUDACachingAllocator9allocatorE = &object;
Stream _ZN3c104cuda20getCurrentCUDAStreamEa(int8_t device) { return (Stream){0}; }
void *_ZNK3c104cuda10CUDAStream6streamEv(const Stream *stream) { return 0; }

void *empty(size_t size) { return ((DataPtr(*)(void *, size_t))object[2])(&object, size).data; }
