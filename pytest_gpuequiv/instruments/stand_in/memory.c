/* Gives the process no more device memory than the card has. Managed memory may exceed a card's, and is left out. */
#include "stand_in.h"

enum { MOST_DEVICES = 64, ON_DEVICE = 1, MIB = 1 << 20 };
typedef struct { int type, handle_types, location; } Placement; /* the start of CUmemAllocationProp */

static uint64_t used[MOST_DEVICES];
static char blocks, handles; /* tables of handles. A value is size * MOST_DEVICES + device. */
static __thread int is_refused;

static int current_device(void) {
    int device = 0;
    DRIVER(cuCtxGetDevice, (int *), &device);
    return device % MOST_DEVICES;
}

uint64_t free_on_card(uint64_t free_here) {
    uint64_t taken = used[current_device()], left = taken < card.memory ? card.memory - taken : 0;
    return left < free_here ? left : free_here;
}

/* The bytes of device memory that a call asks for; 0 for any other call. */
static uint64_t wanted_by(const ApiCall *call) {
    const char *name = call->function;
    const size_t *words = (const size_t *)call->params;
    if (!strcmp(name, "cuMemAlloc_v2") || STARTS(name, "cuMemAllocAsync") || STARTS(name, "cuMemAllocFromPoolAsync"))
        return words[1];
    if (!strcmp(name, "cuMemAllocPitch_v2")) return words[2] * words[3];
    if (!strcmp(name, "cuMemCreate") && words[2] && ((const Placement *)words[2])->location == ON_DEVICE) return words[1];
    return 0;
}

/* With nowhere to write its answer, the driver allocates nothing. `count_memory` then changes the error. */
void limit_allocation(const ApiCall *call) {
    uint64_t size = card.memory ? wanted_by(call) : 0;
    is_refused = size && size > free_on_card(card.memory);
    if (!is_refused) return;
    emit_once("Note\tno memory\tan allocation\tof %lu MiB does not fit: %lu MiB are in use, and the card has %lu MiB",
              (size + MIB - 1) / MIB, used[current_device()] / MIB, card.memory / MIB);
    ((void **)call->params)[0] = NULL;
}

static void count_taken(const void *table, uint64_t handle, uint64_t size) {
    int device = current_device();
    __atomic_fetch_add(&used[device], size, __ATOMIC_RELAXED);
    remember(table, handle, (void *)(size * MOST_DEVICES + device));
}

static void count_returned(const void *table, uint64_t handle) {
    uintptr_t value = (uintptr_t)recall(table, handle);
    if (!value) return;
    remember(table, handle, NULL);
    __atomic_fetch_sub(&used[value % MOST_DEVICES], value / MOST_DEVICES, __ATOMIC_RELAXED);
}

void count_free(uint64_t address) { count_returned(&blocks, address); }

static void note_if_too_small_here(uint64_t size) {
    size_t available, total;
    if (DRIVER(cuMemGetInfo_v2, (size_t *, size_t *), &available, &total)) return;
    /* The context, and the driver's own reserve, take up to a GiB. */
    if (card.memory > total + 1024ull * MIB && used[current_device()] + size + 1024ull * MIB > total)
        emit_once("Note\tno memory here\tan allocation\tof %lu MiB fits that card, but not this GPU", size / MIB);
}

void count_memory(const ApiCall *call) {
    const char *name = call->function;
    void *const *params = call->params;
    uint64_t size = card.memory ? wanted_by(call) : 0;
    if (size && is_refused) {
        *call->result = OUT_OF_MEMORY;
    } else if (*call->result) {
        if (size && *call->result == OUT_OF_MEMORY) note_if_too_small_here(size);
    } else if (size) {
        count_taken(strcmp(name, "cuMemCreate") ? &blocks : &handles, *(uint64_t *)params[0], size);
    } else if (!strcmp(name, "cuMemRelease")) {
        count_returned(&handles, (uint64_t)params[0]);
    } else if (!strcmp(name, "cuMemGetInfo_v2") && card.memory) {
        if (params[0]) *(size_t *)params[0] = free_on_card(*(size_t *)params[0]);
        if (params[1]) *(size_t *)params[1] = card.memory;
        emit_once("ModelShown");
    }
}
