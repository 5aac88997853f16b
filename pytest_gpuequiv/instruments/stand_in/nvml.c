/* Answers the user's questions to NVML as the card would.
 *
 * CUPTI does not see NVML, and its bindings look each function up in that library itself. So the entries of its
 * symbol table are pointed at the functions here.
 */
#include "stand_in.h"

#include <link.h>

typedef struct { uint64_t total, free, used; } Memory;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } MemoryV2;

static int (*real_capability)(void *, int *, int *), (*real_name)(void *, char *, unsigned);
static int (*real_architecture)(void *, unsigned *), (*real_memory)(void *, Memory *), (*real_memory_v2)(void *, MemoryV2 *);

static int poses_to(const void *return_address) {
    const Segment *asker = segment_at(return_address);
    if (own_calls || !asker || !asker->is_users) return 0;
    note_asked("NVML");
    return 1;
}

#define IS_POSED poses_to(__builtin_return_address(0))

static int capability(void *device, int *major, int *minor) {
    int status = real_capability(device, major, minor);
    if (!status && IS_POSED) *major = card.arch / 10, *minor = card.arch % 10;
    return status;
}

static int name(void *device, char *text, unsigned size) {
    int status = real_name(device, text, size);
    if (!status && IS_POSED) snprintf(text, size, "%s", card.title);
    return status;
}

static int architecture(void *device, unsigned *family) {
    enum { VOLTA = 5 }; /* Turing, Ampere, Ada, Hopper and Blackwell follow it */
    int status = real_architecture(device, family), arch = card.arch;
    if (!status && IS_POSED) *family = VOLTA + (arch >= 75) + (arch >= 80) + (arch >= 89) + (arch >= 90) + (arch >= 100);
    return status;
}

static int memory(void *device, Memory *bytes) {
    int status = real_memory(device, bytes);
    if (status || !card.memory || !IS_POSED) return status;
    uint64_t available = free_on_card(bytes->free);
    *bytes = (Memory){card.memory, available, card.memory - available};
    return 0;
}

static int memory_v2(void *device, MemoryV2 *bytes) {
    int status = real_memory_v2(device, bytes);
    if (status || !card.memory || !IS_POSED) return status;
    uint64_t available = free_on_card(bytes->free);
    *bytes = (MemoryV2){bytes->version, card.memory, 0, available, card.memory - available};
    return 0;
}

/* Later look-ups of the symbol give `replacement`. Returns the function that they gave before. */
static void *redirect(void *library, const char *symbol, void *replacement) {
    void *real = dlsym(library, symbol);
    Dl_info file;
    ElfW(Sym) *entry = NULL;
    if (!real || !dladdr1(real, &file, (void **)&entry, RTLD_DL_SYMENT) || !entry) return real;
    const Segment *table = segment_at(entry);
    void *page = (void *)((uintptr_t)&entry->st_value / getpagesize() * getpagesize());
    if (!table || strcmp(file.dli_sname, symbol) || mprotect(page, getpagesize(), table->protection | PROT_WRITE))
        return real;
    entry->st_value += (uintptr_t)replacement - (uintptr_t)real;
    mprotect(page, getpagesize(), table->protection);
    return real;
}

void pose_in_nvml(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (!library) return;
    real_capability = redirect(library, "nvmlDeviceGetCudaComputeCapability", capability);
    real_name = redirect(library, "nvmlDeviceGetName", name);
    real_architecture = redirect(library, "nvmlDeviceGetArchitecture", architecture);
    real_memory = redirect(library, "nvmlDeviceGetMemoryInfo", memory);
    real_memory_v2 = redirect(library, "nvmlDeviceGetMemoryInfo_v2", memory_v2);
}
