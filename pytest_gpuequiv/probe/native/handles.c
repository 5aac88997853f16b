/* One hash table that holds every table of handles. */
#include "probe.h"

enum { SLOTS = 1 << 18, MOST_PROBES = 64 };

static struct { uint64_t key; const void *value; } slots[SLOTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Looks a handle up, after storing `value` for it if `store`. */
static const void *look_up(const void *table, uint64_t handle, int store, const void *value) {
    uint64_t key = hash((uint64_t[]){(uintptr_t)table, handle}, 2 * sizeof handle);
    const void *found = NULL;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < MOST_PROBES; i++) {
        size_t slot = (key / 2 + i) % SLOTS;
        if (slots[slot].key && slots[slot].key != key) continue;
        if (store) slots[slot].key = key, slots[slot].value = value;
        found = slots[slot].value;
        break;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void remember(const void *table, uint64_t handle, const void *value) { look_up(table, handle, 1, value); }
const void *recall(const void *table, uint64_t handle) { return look_up(table, handle, 0, NULL); }
