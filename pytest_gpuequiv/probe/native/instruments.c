/* Keeps the list of the instruments that are on in this process. */
#include "probe.h"

Instrument *instruments;

void add_instrument(Instrument *instrument) {
    char switch_name[128];
    snprintf(switch_name, sizeof switch_name, "%s.on", instrument->name);
    if (!number_setting(switch_name)) return;
    Instrument **end = &instruments;
    while (*end) end = &(*end)->next;
    *end = instrument;
    if (instrument->start) instrument->start();
}

/* The parent numbers the runs. The first thread to see a new number tells the instruments, and the others wait. */
void notice_new_run(void) {
    static uint64_t run;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    uint64_t latest = header->run;
    if (__atomic_load_n(&run, __ATOMIC_ACQUIRE) == latest) return;
    pthread_mutex_lock(&lock);
    if (run != latest) {
        EACH_INSTRUMENT(before_run);
        __atomic_store_n(&run, latest, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
}
