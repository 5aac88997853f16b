/* Part of driver.c: modules, libraries and launches.
 *
 * An image is "\177ELF..." (a cubin), PTX text, a real fatbin's headers, or "FAT sm90 ptx80", which stands for a
 * fatbin that holds those. With "devrt", it uses dynamic parallelism.
 */
int cuLinkCreate_v2(void) { return 0; }
int cuLinkAddData_v2(void) { return getenv("CUDA_DISABLE_PTX_JIT") ? 223 : 0; }
int cuLinkDestroy(void) { return 0; }
int cuLinkComplete(void *state, void **image, size_t *size) {
    static char cubin[64] = "\177ELF linked";
    *image = cubin, *size = sizeof cubin;
    return report("cuLinkComplete", (void *[]){state, image, size}, 0, NULL);
}

char mock_chosen[16]; /* the image that was last taken from a real fatbin, such as "ptx80" */

/* A real fatbin's images, in the words that `load` reads. They are listed oldest first. */
static const char *listed(const char *fatbin) {
    static char words[256];
    strcpy(words, "FAT");
    const char *end = fatbin + 16 + *(uint64_t *)(fatbin + 8);
    for (const char *at = fatbin + 16; at < end; at += *(uint32_t *)(at + 4) + *(uint64_t *)(at + 8))
        sprintf(words + strlen(words), " %s%u", *at == 1 ? "ptx" : "sm", *(uint32_t *)(at + 28));
    return words;
}

/* The driver's choice between a fatbin's cubins and its PTX, warm cache and all. */
static int load(const char *image) {
    int built_for = image[0] == 0x7f && image[18] == (char)190 ? image[49] : 0; /* a real cubin, of CUDA 13 */
    if (image[0] == 0x7f) return built_for && built_for / 10 != archs[visible[0]] / 10 ? 209 : 0;
    if (!memcmp(image, "\x50\xED\x55\xBA", 4)) image = listed(image);
    int arch = archs[visible[0]], cubin = 0, ptx = !!strstr(image, ".version"), number;
    for (const char *at = image; (at = strchr(at + 1, ' '));) {
        if (sscanf(at, " sm%d", &number) == 1 && number / 10 == arch / 10 && number <= arch) cubin = number;
        if (sscanf(at, " ptx%d", &number) == 1 && number <= arch) ptx = number;
    }
    if (cubin && !getenv("CUDA_FORCE_PTX_JIT")) return sprintf(mock_chosen, "sm%d", cubin), 0;
    sprintf(mock_chosen, "ptx%d", ptx);
    if (!ptx) return 209;
    if (strstr(image, "devrt") && getenv("CUDA_FORCE_PTX_JIT")) return 300;
    const char *cache = getenv("CUDA_CACHE_PATH");
    char entry[4096];
    snprintf(entry, sizeof entry, "%s/index", cache ? cache : "");
    if (getenv("CUDA_DISABLE_PTX_JIT")) return cache && !access(entry, F_OK) ? 0 : 223;
    if (cache) mkdir(cache, 0700), fclose(fopen(entry, "a"));
    return 0;
}

static int load_as(const char *call, uintptr_t *handle, const char *image) {
    void *params[] = {handle, (void *)image};
    enter(call, params, NULL);
    *handle = handles++;
    return report(call, params, load(params[1]), NULL);
}
int cuLibraryLoadData(uintptr_t *library, const char *image) { return load_as("cuLibraryLoadData", library, image); }
int cuModuleLoadDataEx(uintptr_t *module, const char *image) { return load_as("cuModuleLoadDataEx", module, image); }
int cuModuleLoadData(uintptr_t *module, const char *image) {
    return load_as(image[0] == 'F' ? "cuLibraryLoadData" : "cuModuleLoadData", module, image);
}

/* Each kernel has a module of its own name, with one variable of four words. */
int cuFuncGetModule(char **module, char *function) { return *module = function, 0; }
int cuModuleGetGlobal_v2(void **address, size_t *size, const char *module, const char *name) {
    static struct { const char *module; uint32_t words[4]; } variables[256];
    int i = 0;
    while (i < 255 && variables[i].module && strcmp(variables[i].module, module)) i++;
    if (!variables[i].module) variables[i].module = strdup(module);
    return *address = variables[i].words, 0;
}
int cuMemcpyHtoDAsync_v2(void *device, const void *host, size_t size, void *stream) { return memcpy(device, host, size), 0; }

/* A kernel's handle is its name. */
static int find_as(const char *call, char **kernel, void *module, const char *name) {
    void *variable;
    cuModuleGetGlobal_v2(&variable, NULL, name, "");
    memset(variable, 0, 16);
    *kernel = strdup(name);
    return report(call, (void *[]){kernel, module, (void *)name}, strcmp(name, "absent") ? 0 : 500, NULL);
}
int cuModuleGetFunction(char **out, void *module, const char *name) { return find_as("cuModuleGetFunction", out, module, name); }
int cuLibraryGetKernel(char **out, void *library, const char *name) { return find_as("cuLibraryGetKernel", out, library, name); }
int cuFuncGetName(const char **name, char *function) { return *name = function, 0; }

static int launch_as(const char *call, char *function, const unsigned shape[7], void *stream, int ***arguments) {
    struct { void *function; unsigned shape[7]; void *stream, *arguments, *extra; } params = {function, {0}, stream, arguments};
    Work work = {.function = function};
    memcpy(params.shape, shape, sizeof params.shape);
    memcpy(work.shape, shape, sizeof work.shape);
    enter(call, (void **)&params, function);
    if (!strcmp(function, "selftest")) **arguments[0] = 42;
    submit(stream, work);
    return report(call, (void **)&params, 0, function);
}
int cuLaunchKernel(char *function, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream,
                   int ***arguments, void *extra) {
    return launch_as("cuLaunchKernel", function, (unsigned[]){gx, gy, gz, bx, by, bz, shared}, stream, arguments);
}
int cuLaunchCooperativeKernel(char *function, int gx, int gy, int gz, int bx, int by, int bz, int shared,
                              void *stream, int ***arguments) {
    return launch_as("cuLaunchCooperativeKernel", function, (unsigned[]){gx, gy, gz, bx, by, bz, shared}, stream, arguments);
}

/* The runtime's launch, which loads lazily. Under CUDA 12, a missing image shows as "named symbol not found". */
int mock_runtime_launch(const char *image) {
    int code = load(image);
    if (code == 209 && driver_version() < 13000) code = 500;
    if (!code) return cuLaunchKernel("kernel", 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    report("cuLibraryGetModule", (void *[]){NULL, NULL}, code, NULL);
    return report("cudaLaunchKernel", NULL, code, NULL);
}
