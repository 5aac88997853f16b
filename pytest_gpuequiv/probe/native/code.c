/* Follows device code from its loading to its kernels' handles, so that a launch can be traced back to it. */
#include "probe.h"

#include <fcntl.h>

enum { ELF_HEADER = 64, JIT_DISABLED = 223 };
static const uint32_t FATBIN_MAGIC = 0xBA55ED50, WRAPPER_MAGIC = 0x466243B1;

static char modules, kernels, kernel_names, fatbins, linked_cubins; /* tables of handles */

/* Python knows more of the code that it is about to load than its bytes show. Empty lines end the tag. */
static __thread const char *tag;

EXPORT void gpuequiv_tag(const char *lines) { tag = lines[0] ? strdup(lines) : NULL; }

/* The CUDA runtime hands over a wrapper, whose second word points to the fatbin. */
static void *fatbin_in(const char *image) {
    if (!memcmp(image, &WRAPPER_MAGIC, 4)) image = ((const char *const *)image)[1];
    return image && !memcmp(image, &FATBIN_MAGIC, 4) ? (void *)image : NULL;
}

static Form form_of(const char *image) {
    /* A cubin that the driver's own linker made from PTX in this process counts as JIT-compiled. */
    if (STARTS(image, "\177ELF")) return recall(&linked_cubins, hash(image, ELF_HEADER)) ? PTX_FORM : CUBIN_FORM;
    return !fatbin_in(image) && strstr(image, ".version") ? PTX_FORM : UNKNOWN_FORM;
}

static const Code *describe(const ApiCall *call, const char *image) {
    void *fatbin = fatbin_in(image);
    const Segment *holder = fatbin ? segment_at(fatbin) : NULL;
    const Code *known = holder ? recall(&fatbins, (uintptr_t)fatbin) : NULL;
    if (known) return known; /* a second look would see what instruments have rewritten */

    Code *code = malloc(sizeof *code);
    if (holder) {
        *code = (Code){holder->path, holder->is_users, 1};
        remember(&fatbins, (uintptr_t)fatbin, code);
    } else if (tag && !find_setting(tag, "owner")) {
        *code = (Code){copy_line(find_setting(tag, "origin")), 1, 0, form_of(image), tag};
    } else {
        const Segment *loader = caller();
        Form form = form_of(image);
        *code = (Code){loader->path, loader->is_users, form == UNKNOWN_FORM, form, tag};
    }
    Load load = {call, code, image, fatbin, holder};
    EACH_INSTRUMENT(on_load, &load);
    EACH_INSTRUMENT(rewrite, &load);
    return code;
}

static const Code *describe_file(const ApiCall *call, const char *path) {
    char start[4096] = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0 && read(file, start, sizeof start - 1) < 0) start[0] = 0;
    if (file >= 0) close(file);
    return describe(call, start);
}

static __thread const Code *loading;

static int is_load(const char *name) { return STARTS(name, "cuModuleLoad") || STARTS(name, "cuLibraryLoad"); }

void before_load(const ApiCall *call) {
    const char *name = call->function;
    if (!is_load(name)) return;
    if (!call->params[1])
        loading = NULL;
    else if (!strcmp(name, "cuModuleLoad") || STARTS(name, "cuLibraryLoadFromFile"))
        loading = describe_file(call, call->params[1]);
    else
        loading = describe(call, call->params[1]);
}

static void remember_kernel(uint64_t handle, const Code *code, const char *name) {
    uint64_t name_key = hash(name, strlen(name));
    const Kernel *kernel = recall(&kernel_names, name_key);
    if (code && !(kernel && kernel->code == code)) {
        Kernel *made = malloc(sizeof *made);
        *made = (Kernel){code, strdup(name)};
        remember(&kernel_names, name_key, kernel = made);
    }
    remember(&kernels, handle, code ? kernel : NULL);
}

/* The runtime may launch through a handle that it got by a private call. `name`, if given, finds those. */
const Kernel *kernel_of(void *handle, const char *name) {
    const Kernel *kernel = recall(&kernels, (uintptr_t)handle);
    return kernel || !name ? kernel : recall(&kernel_names, hash(name, strlen(name)));
}

/* Each of these calls writes its new handle through its first argument. */
void after_load(const ApiCall *call) {
    const char *name = call->function;
    void *const *params = call->params;
    int gets_kernel = !strcmp(name, "cuModuleGetFunction") || !strcmp(name, "cuLibraryGetKernel");
    if (is_load(name) || gets_kernel || !strcmp(name, "cuLibraryGetModule")) {
        const Code *code = is_load(name) ? loading : recall(&modules, (uintptr_t)params[1]);
        if (*call->result) {
            if (code && code->form == PTX_FORM && *call->result == JIT_DISABLED) emit_once("Note\town ptx\t%s", name);
            if (code) EACH_INSTRUMENT(on_load_failure, code, gets_kernel && params[2] ? params[2] : "a kernel");
        } else if (gets_kernel) {
            remember_kernel(*(uintptr_t *)params[0], code, params[2]);
        } else {
            remember(&modules, *(uintptr_t *)params[0], code);
        }
    } else if (*call->result) {
        return;
    } else if (!strcmp(name, "cuKernelGetFunction")) {
        remember(&kernels, *(uintptr_t *)params[0], kernel_of(params[1], NULL));
    } else if (STARTS(name, "cuLinkComplete") && params[1] && *(void **)params[1]) {
        remember(&linked_cubins, hash(*(void **)params[1], ELF_HEADER), "");
    }
}
