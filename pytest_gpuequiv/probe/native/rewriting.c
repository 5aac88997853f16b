/* Has the driver load the user's code from PTX that Python has rewritten. rewriter.py is the other side.
 *
 * Python runs in a process of its own, so this serves any program. What it writes is kept under the image's hash.
 */
#include "probe.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define EM_CUDA 190

/* It ends in a zero byte, and is never freed, since the driver may read code long after it was loaded. */
static Bytes read_file(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rbe");
    if (!file) return (Bytes){0};
    char *data = fstat(fileno(file), &status) ? NULL : calloc(1, status.st_size + 1);
    size_t size = data ? fread(data, 1, status.st_size, file) : 0;
    fclose(file);
    return (Bytes){data, size};
}

static size_t cubin_size(const Elf64_Ehdr *elf) {
    if (elf->e_machine != EM_CUDA) return 0;
    size_t sections_end = elf->e_shoff + (size_t)elf->e_shnum * elf->e_shentsize;
    size_t segments_end = elf->e_phoff + (size_t)elf->e_phnum * elf->e_phentsize;
    return sections_end > segments_end ? sections_end : segments_end;
}

/* The image that the driver would load, or its own PTX. PTX for another arch is another source path. */
static Bytes entry_in(void *fatbin) {
    Image *best = best_image(fatbin, host_arch, 0), *ptx = best_image(fatbin, host_arch, 1);
    if (!best) return (Bytes){0};
    if (ptx && ptx->arch == best->arch && arch_suffix(ptx) == arch_suffix(best)) best = ptx;
    return (Bytes){(const char *)best, best->header_size + best->size};
}

static int is_from_file(const Load *load) {
    return !strcmp(load->call->function, "cuModuleLoad") || STARTS(load->call->function, "cuLibraryLoadFromFile");
}

Bytes whole_image(const Load *load) {
    if (is_from_file(load)) return read_file(load->call->params[1]);
    if (load->fatbin) return (Bytes){load->fatbin, fatbin_size(load->fatbin)};
    if (STARTS(load->image, ELFMAG)) return (Bytes){load->image, cubin_size((const Elf64_Ehdr *)load->image)};
    return (Bytes){load->image, strlen(load->image)};
}

static void run_python(const char *module, const char *argument, Bytes image, int version, const char *output) {
    char *python = text_setting("probe.python"), *path = text_setting("probe.python_path"), *variable, *input;
    if (asprintf(&variable, "PYTHONPATH=%s", path) < 0 || asprintf(&input, "%s.XXXXXX", output) < 0) return;
    int file = mkostemp(input, O_CLOEXEC);
    char cuda[16];
    snprintf(cuda, sizeof cuda, "%d", version);
    if (file >= 0 && write(file, image.data, image.size) == (ssize_t)image.size) {
        char *libraries = getenv("LD_LIBRARY_PATH"); /* some builds of Python need it */
        char *environment[] = {variable, libraries ? libraries - strlen("LD_LIBRARY_PATH=") : NULL, NULL};
        char *command[] = {python, "-SPm", (char *)module, (char *)argument, cuda, input, (char *)output, NULL};
        pid_t child;
        if (!posix_spawn(&child, python, NULL, NULL, command, environment))
            while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    }
    if (file >= 0) close(file), unlink(input);
    free(python), free(path), free(variable), free(input);
}

/* The module is a program that takes the arguments which rewriter.py describes. */
Rewritten made_by_python(const char *module, const char *argument, Bytes image) {
    char *folder = text_setting("probe.rewritten"), *output;
    int version = 0;
    DRIVER(cuDriverGetVersion, (int *), &version);
    uint64_t key = hash(image.data, image.size) ^ hash(argument, strlen(argument));
    if (!image.size || asprintf(&output, "%s/%lx-%d.ptx", folder, key, version) < 0) return (Rewritten){0};
    mkdir(folder, 0777);
    free(folder);
    if (access(output, F_OK)) run_python(module, argument, image, version, output);
    Bytes ptx = read_file(output);
    return (Rewritten){ptx.size ? ptx.data : NULL, output};
}

/* The load changes too, so that a later instrument starts from this PTX. */
void load_instead(const Load *load, Rewritten code) {
    ((const char **)load->call->params)[1] = is_from_file(load) ? code.path : code.ptx;
    *(Load *)load = (Load){load->call, load->code, code.ptx};
}

/* `rewriter` is a Python function, as "module:name". Of a framework's code only files are tried: torch.compile
 * loads the kernels that it makes for the user so. */
const char *load_rewritten(const Load *load, const char *rewriter) {
    if (!load->code->is_users && !is_from_file(load)) return NULL;
    Bytes image = whole_image(load);
    if (load->fatbin && image.size) image = entry_in((void *)image.data);
    Rewritten code = made_by_python("pytest_gpuequiv.probe.rewriter", rewriter, image);
    if (code.ptx) load_instead(load, code);
    return code.ptx;
}

/* A launch names its kernel by a CUfunction or by a CUkernel. */
uint64_t variable_of(const Launch *launch, const char *name) {
    uint64_t address = 0;
    void *handle = launch->function, *module;
    if (DRIVER(cuFuncGetModule, (void **, void *), &module, handle)) {
        if (DRIVER(cuKernelGetFunction, (void **, void *), &handle, launch->function)) return 0;
        if (DRIVER(cuFuncGetModule, (void **, void *), &module, handle)) return 0;
    }
    DRIVER(cuModuleGetGlobal_v2, (uint64_t *, size_t *, void *, const char *), &address, NULL, module, name);
    return address;
}
