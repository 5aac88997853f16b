/* Writes to the event stream. stream.py describes the file. */
#include "probe.h"

#include <fcntl.h>
#include <stdarg.h>

enum { LONGEST_EVENT = 4096, MOST_BYTES = 256 << 20, FIELD_END = 0x1F, EVENT_END = 0x1E };

struct Header *header;
static char *path;

/* Whether this call opened it. */
int open_stream(void) {
    if (header) return 1;
    if (!getenv("GPUEQUIV_EVENTS")) return 0;
    path = strdup(getenv("GPUEQUIV_EVENTS"));
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return 0;
    void *mapped = mmap(NULL, sizeof *header, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED) return 0;
    header = mapped;
    return 1;
}

/* FNV-1a, and never 0. */
uint64_t hash(const void *data, size_t size) {
    uint64_t value = 14695981039346656037ull;
    for (size_t i = 0; i < size; i++) value = (value ^ ((const unsigned char *)data)[i]) * 1099511628211ull;
    return value | 1;
}

static int is_new(uint64_t key) {
    for (int i = 0; i < 32; i++) {
        uint64_t found = 0, *slot = &header->seen[(key / 2 + i) % SEEN_SLOTS];
        if (__atomic_compare_exchange_n(slot, &found, key, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return 1;
        if (found == key) return 0;
    }
    return 1;
}

/* Only the format's own tabs part fields, so a path may hold one. Returns the event's size. */
static size_t spell(char *event, const char *format, va_list arguments) {
    char *parted = strdupa(format);
    for (char *tab = parted; (tab = strchr(tab, '\t'));) *tab = FIELD_END;
    vsnprintf(event, LONGEST_EVENT, parted, arguments);
    size_t size = strlen(event);
    event[size] = EVENT_END;
    return size + 1;
}

/* The file is opened each time, since a program may close descriptors that it did not open, and reuse them. */
static int append(const char *event, size_t size) {
    ADD(written, size);
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0) return 0;
    int is_sent = write(file, event, size) > 0;
    close(file);
    return is_sent;
}

void emit(const char *format, ...) {
    char event[LONGEST_EVENT];
    if (header->written > MOST_BYTES) return;
    va_list arguments;
    va_start(arguments, format);
    append(event, spell(event, format, arguments));
    va_end(arguments);
}

/* These events say what went wrong, so they have room even after a flood of the others. */
int emit_once(const char *format, ...) {
    char event[LONGEST_EVENT];
    if (header->written > 2ull * MOST_BYTES) return 0;
    va_list arguments;
    va_start(arguments, format);
    size_t size = spell(event, format, arguments);
    va_end(arguments);
    return is_new(hash(event, size)) && append(event, size);
}
