/* Finds the file that an address lies in, and whether it is the user's or a vendor's. */
#include "probe.h"

#include <execinfo.h>
#include <link.h>
#include <regex.h>

enum { MOST_SEGMENTS = 1024, MOST_FRAMES = 48 };

static Segment segments[MOST_SEGMENTS];
static int segment_count;
static pthread_mutex_t segments_lock = PTHREAD_MUTEX_INITIALIZER;
static const Segment nowhere = {.path = ""};

/* `segment->start` holds the address to look for. dladdr would also search a huge library's symbols. */
static int find_segment(struct dl_phdr_info *file, size_t size, void *data) {
    Segment *segment = data;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &file->dlpi_phdr[i];
        uintptr_t start = file->dlpi_addr + header->p_vaddr;
        if (header->p_type != PT_LOAD || segment->start - start >= header->p_memsz) continue;
        int writable = header->p_flags & PF_W ? PROT_WRITE : 0, executable = header->p_flags & PF_X ? PROT_EXEC : 0;
        *segment = (Segment){start, start + header->p_memsz, PROT_READ | writable | executable, file->dlpi_name, 0};
        return 1;
    }
    return 0;
}

static int is_vendors(const char *path) {
    regex_t pattern;
    const char *text = getenv("GPUEQUIV_VENDOR_FILES");
    if (!text || regcomp(&pattern, text, REG_EXTENDED | REG_NOSUB)) return 0;
    int matches = !regexec(&pattern, path, 0, NULL, 0);
    regfree(&pattern);
    return matches;
}

/* NULL for the heap and the stack. */
const Segment *segment_at(const void *address) {
    for (int i = __atomic_load_n(&segment_count, __ATOMIC_ACQUIRE) - 1; i >= 0; i--)
        if (segments[i].start <= (uintptr_t)address && (uintptr_t)address < segments[i].end) return &segments[i];
    Segment found = {.start = (uintptr_t)address};
    if (!dl_iterate_phdr(find_segment, &found)) return NULL;
    /* The program itself has no name here. */
    found.path = found.path[0] ? strdup(found.path) : realpath("/proc/self/exe", NULL);
    if (!found.path) found.path = "";
    found.is_users = !is_vendors(found.path);

    const Segment *kept = &nowhere;
    pthread_mutex_lock(&segments_lock);
    if (segment_count < MOST_SEGMENTS) {
        segments[segment_count] = found;
        kept = &segments[segment_count];
        __atomic_store_n(&segment_count, segment_count + 1, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&segments_lock);
    return kept;
}

static int passes_calls_on(const char *path, int runtime_too) {
    return strstr(path, "libcuda.so") || strstr(path, "libcupti.so") || (runtime_too && strstr(path, "libcudart"));
}

static const Segment *first_frame(int past_runtime) {
    void *frames[MOST_FRAMES];
    const Segment *self = segment_at((void *)caller);
    for (int i = 0, depth = backtrace(frames, MOST_FRAMES); i < depth; i++) {
        const Segment *segment = segment_at(frames[i]);
        if (segment && segment->start != self->start && !passes_calls_on(segment->path, past_runtime)) return segment;
    }
    return &nowhere;
}

/* The code that made the current CUDA call. */
const Segment *caller(void) { return first_frame(1); }

const Segment *driver_caller(void) { return first_frame(0); }
