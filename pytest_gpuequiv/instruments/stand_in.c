/* Shows the user's C++ another card's properties, and holds its launches to that card's limits. */
#include "probe.h"

enum { INVALID_VALUE = 1, COOPERATIVE_TOO_LARGE = 720 };                    /* CUresult */
enum { STATIC_SHARED = 1, MOST_DYNAMIC_SHARED = 8, CLUSTER_WIDTH = 11 };    /* CUfunction_attribute */
enum { SMS = 16, THREADS_PER_SM = 39, MAJOR = 75, MINOR = 76, SHARED_PER_SM = 81, SHARED_OPT_IN = 97,
       CLUSTER_LAUNCH = 120 };                                              /* cudaDeviceAttr */
enum { FIRST_WITH_CLUSTERS = 90, REGISTERS_PER_BLOCK = 65536, REGISTER_STEP = 8, WARP = 32, WHY_BYTES = 200 };

#define REGISTERS_LINE "// registers:" /* see frameworks/cupy/compiling.py */

static struct {
    int arch; /* 0 unless this process is a stand-in */
    int sms, shared, shared_per_sm, threads_per_sm;
    char title[256];
} card;

static void read_card(void) {
    card.arch = number_setting("stand_in.number");
    card.sms = number_setting("stand_in.sms");
    card.shared = number_setting("stand_in.shared_memory");
    card.shared_per_sm = number_setting("stand_in.shared_memory_per_sm");
    card.threads_per_sm = number_setting("stand_in.threads_per_sm");
    snprintf(card.title, sizeof card.title, "%s", text_setting("stand_in.title"));
}

/* What was done for the card with one piece of device code. */
typedef struct {
    const char *reach, *why; /* as in `CardKernel`, in model/kernels.py */
    int is_limited;          /* its launches are held to the card's limits here. Triton's are as they compile. */
    int is_substituted;      /* what runs may compute something other than the card's code would */
    int lacks_image;
    const char *place;      /* NULL for the code's origin */
    int shared, registers;  /* of a block, where Python knows them */
    const char *per_thread; /* " kernel=registers" for each kernel, as compiled for the card */
} Treatment;

static const Treatment RAN = {"ran", "", .is_limited = 1};

static char treatments; /* a table of handles, by the address of the `Code` */

/* NULL for code that is not the user's. */
static const Treatment *treatment_of(const Code *code) { return recall(&treatments, (uintptr_t)code); }

static int is_limited(const Kernel *kernel) {
    const Treatment *treatment = kernel ? treatment_of(kernel->code) : NULL;
    return treatment && treatment->is_limited;
}

/* An image that this GPU can run, and that was compiled from the same source path as `wanted`. */
static Image *runnable_twin(void *fatbin, Image *wanted) {
    if (loads_on(wanted, host_arch)) return wanted;
    for (Image *image = first_image(fatbin); image; image = next_image(fatbin, image))
        if (image->arch == wanted->arch && arch_suffix(image) == arch_suffix(wanted) && loads_on(image, host_arch))
            return image;
    return NULL;
}

/* Makes the driver load, from a library's fatbin, the source path that the card would. */
static Treatment choose_image(const Load *load) {
    Image *wanted = best_image(load->fatbin, card.arch, 0);
    if (!wanted) return (Treatment){"fails", "it has no image for that card", 1, .lacks_image = 1};
    Image *twin = runnable_twin(load->fatbin, wanted);
    if (twin && (twin == best_image(load->fatbin, host_arch, 0) || hide_all_but(load, twin))) return RAN;
    char *why;
    const char *format = (int)wanted->arch < host_arch && !arch_suffix(wanted)
                             ? "%s holds no PTX for compute_%d to run in place of that arch's cubin"
                             : "the code that %s holds for sm_%d cannot run on this GPU";
    if (asprintf(&why, format, basename(load->segment->path), wanted->arch) < 0) why = "";
    return (Treatment){"compiled", why, 1, .is_substituted = 1};
}

static const char *text_in_tag(const Code *code, const char *name) {
    const char *value = find_setting(code->tag, name);
    return value ? strndup(value, strcspn(value, "\n")) : "";
}

/* Python has compiled it for the card, and says how that went. */
static Treatment read_tag(const Load *load) {
    const Code *code = load->code;
    Treatment treatment = {
        .reach = text_in_tag(code, "reach"),
        .why = text_in_tag(code, "why"),
        .is_limited = *text_in_tag(code, "limited"),
        .is_substituted = *text_in_tag(code, "substituted"),
        .place = text_in_tag(code, "place"),
        .shared = atoi(text_in_tag(code, "shared")),
        .registers = atoi(text_in_tag(code, "registers")),
    };
    if (STARTS(load->image, REGISTERS_LINE)) treatment.per_thread = strndup(load->image, strcspn(load->image, "\n"));
    return treatment;
}

/* The arch that PTX text was written for; 0 if it does not say. */
static int ptx_target(const char *image) {
    const char *line = strstr(image, ".target sm_");
    return line ? atoi(line + strlen(".target sm_")) : 0;
}

static Treatment judge_loose_code(const Load *load) {
    int target = load->code->form == PTX_FORM ? ptx_target(load->image) : 0;
    if (card.arch == host_arch || (target && target <= card.arch && target < host_arch)) return RAN;
    return (Treatment){"untried", "it was compiled or chosen for this GPU while the program ran"};
}

static void treat_code(const Load *load) {
    if (!load->code->is_users) return;
    Treatment *treatment = malloc(sizeof *treatment);
    if (load->segment)
        *treatment = choose_image(load);
    else if (find_setting(load->code->tag, "reach"))
        *treatment = read_tag(load);
    else
        *treatment = judge_loose_code(load);
    remember(&treatments, (uintptr_t)load->code, treatment);
}

/* Offsets in cudaDeviceProp. CUDA 13 dropped some fields, and so moved the later ones. */
typedef struct { int sms, threads_per_sm, shared_per_sm, shared, cluster_launch, size; } Layout;
static const Layout CUDA_12 = {388, 624, 640, 696, 772, 1032}, CUDA_13 = {384, 604, 624, 672, 748, 1008};
enum { CAPABILITY_OFFSET = 360 };

#define FIELD(type, offset) (*(type *)(properties + (offset)))

/* Where CUDA 12 has the SM count, CUDA 13 has a flag. */
static const Layout *layout_of(const char *properties) { return FIELD(int, CUDA_12.sms) > 1 ? &CUDA_12 : &CUDA_13; }

static void pose_properties(char *properties, int is_cuda_11) {
    const Layout *layout = layout_of(properties);
    memcpy(properties, card.title, sizeof card.title);
    FIELD(int, CAPABILITY_OFFSET) = card.arch / 10;
    FIELD(int, CAPABILITY_OFFSET + sizeof(int)) = card.arch % 10;
    FIELD(int, layout->sms) = card.sms;
    FIELD(int, layout->threads_per_sm) = card.threads_per_sm;
    FIELD(size_t, layout->shared_per_sm) = card.shared_per_sm;
    FIELD(size_t, layout->shared) = card.shared;
    if (!is_cuda_11) FIELD(int, layout->cluster_launch) = card.arch >= FIRST_WITH_CLUSTERS;
}

static void pose_attribute(int *value, int attribute) {
    switch (attribute) {
    case SMS: *value = card.sms; break;
    case THREADS_PER_SM: *value = card.threads_per_sm; break;
    case MAJOR: *value = card.arch / 10; break;
    case MINOR: *value = card.arch % 10; break;
    case SHARED_PER_SM: *value = card.shared_per_sm; break;
    case SHARED_OPT_IN: *value = card.shared; break;
    case CLUSTER_LAUNCH: *value = card.arch >= FIRST_WITH_CLUSTERS; break;
    }
}

/* Frameworks and NVIDIA's libraries are told the truth, so their kernels and random numbers stay the same. */
static void pose_in_runtime(const ApiCall *call) {
    const char *name = call->function;
    if (STARTS(name, "cudaGetDeviceProperties") && caller()->is_users) {
        /* CUDA 11's struct is the start of CUDA 12's, whose function has a suffix. */
        pose_properties(call->params[0], layout_of(call->params[0]) == &CUDA_12 && !strchr(name, '_'));
    } else if (STARTS(name, "cudaDeviceGetAttribute") && caller()->is_users) {
        pose_attribute(call->params[0], *(const int *)&call->params[1]);
    } else {
        return;
    }
    emit_once("Note\tasked\tthe CUDA runtime");
}

/* An extension may ask PyTorch, which keeps a copy. A process that loads the probe globally comes here first. */
static char *pytorch_properties(int8_t device, const void *return_address) {
    static char *(*real)(int8_t);
    static __thread uint64_t posed[256];
    if (!real) real = dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "_ZN2at4cuda19getDevicePropertiesEa");
    char *properties = real(device);
    const Segment *segment = card.arch ? segment_at(return_address) : NULL;
    if (!segment || !segment->is_users) return properties;
    pose_properties(memcpy(posed, properties, layout_of(properties)->size), 0);
    if (header) emit_once("Note\tasked\tat::cuda");
    return (char *)posed;
}

/* at::cuda::getDeviceProperties(device) and at::cuda::getCurrentDeviceProperties() */
EXPORT char *_ZN2at4cuda19getDevicePropertiesEa(int8_t device) {
    return pytorch_properties(device, __builtin_return_address(0));
}
EXPORT char *_ZN2at4cuda26getCurrentDevicePropertiesEv(void) {
    return pytorch_properties(-1, __builtin_return_address(0));
}

/* A launch names its kernel by a CUfunction or by a CUkernel. */
static int kernel_attribute(void *handle, int attribute) {
    int value = 0, device = 0;
    if (!DRIVER(cuFuncGetAttribute, (int *, int, void *), &value, attribute, handle)) return value;
    DRIVER(cuCtxGetDevice, (int *), &device);
    DRIVER(cuKernelGetAttribute, (int *, int, void *, int), &value, attribute, handle, device);
    return value;
}

/* An upper bound: registers may allow fewer. */
static unsigned most_blocks_per_sm(unsigned threads, size_t shared) {
    unsigned by_threads = card.threads_per_sm / (threads ? (threads + WARP - 1) / WARP * WARP : WARP);
    size_t with_reserve = shared + card.shared_per_sm - card.shared;
    unsigned by_shared = with_reserve ? card.shared_per_sm / with_reserve : by_threads;
    return by_threads < by_shared ? by_threads : by_shared;
}

#define NOTE(kind, kernel, format, ...) \
    emit_once("Note\t" kind "\t%.480s\t(%.200s) " format, (kernel)->name, basename((kernel)->code->origin), __VA_ARGS__)
#define TOO_MUCH_SHARED "needs %d bytes of shared memory a block, and the limit is %d"

static void limit_opt_in(void *handle, int attribute, int value, int *result) {
    const Kernel *kernel = kernel_of(handle, NULL);
    if (attribute != MOST_DYNAMIC_SHARED || !is_limited(kernel)) return;
    int shared = value + kernel_attribute(handle, STATIC_SHARED);
    if (shared > card.shared) {
        NOTE("refused", kernel, TOO_MUCH_SHARED, shared, card.shared);
        *result = INVALID_VALUE;
    } else if (*result == INVALID_VALUE) {
        NOTE("substituted", kernel, "its %d bytes of shared memory fit that card, but not this GPU", shared);
    }
}

static void pose_in_driver(const ApiCall *call) {
    if (!strcmp(call->function, "cuFuncSetAttribute")) {
        const struct { void *function; int attribute, value; } *params = (void *)call->params;
        limit_opt_in(params->function, params->attribute, params->value, call->result);
    } else if (!strcmp(call->function, "cuKernelSetAttribute")) {
        const struct { int attribute, value; void *kernel; } *params = (void *)call->params;
        limit_opt_in(params->kernel, params->attribute, params->value, call->result);
    } else if (STARTS(call->function, "cuOccupancyMaxActiveBlocksPerMultiprocessor") && !*call->result) {
        const struct { unsigned *blocks; void *function; int threads; size_t shared; } *params = (void *)call->params;
        const Kernel *kernel = kernel_of(params->function, NULL);
        if (!is_limited(kernel)) return;
        size_t shared = params->shared + kernel_attribute(params->function, STATIC_SHARED);
        unsigned most = most_blocks_per_sm(params->threads, shared);
        if (*params->blocks > most) *params->blocks = most;
    }
}

/* Sends a `CardKernel`, and the notes that decide how the run ends. */
static void send_record(const Code *code, const char *kernel, const Treatment *treatment) {
    emit_once("CardKernel\t%.480s\t%s\t%s\t%s\t%d\t%d", kernel, treatment->place ? treatment->place : code->origin,
              treatment->reach, treatment->why, treatment->shared, treatment->registers);
    if (treatment->lacks_image) emit_once("Note\tno image\t%.480s\t%s", kernel, code->origin);
    if (treatment->is_substituted) emit_once("Note\tsubstituted\t%.480s\t%s", kernel, treatment->why);
}

static void record_failed_load(const Code *code, const char *kernel) {
    if (treatment_of(code)) send_record(code, kernel, treatment_of(code));
}

/* Of a block, as compiled for the card; 0 if that is not known. */
static int registers_of(const Launch *launch, const Treatment *treatment) {
    char key[512];
    snprintf(key, sizeof key, " %s=", launch->kernel->name);
    const char *found = treatment->per_thread ? strstr(treatment->per_thread, key) : NULL;
    if (!found) return 0;
    int each = (atoi(found + strlen(key)) + REGISTER_STEP - 1) / REGISTER_STEP * REGISTER_STEP;
    return each * ((launch->threads + WARP - 1) / WARP * WARP);
}

/* Whether the card would refuse this launch. If so, `why` says why. */
static int is_past_limit(const Launch *launch, const Treatment *needs, char why[static WHY_BYTES]) {
    int in_clusters = launch->cluster > 1 || kernel_attribute(launch->function, CLUSTER_WIDTH) > 1;
    uint64_t most = (uint64_t)card.sms * most_blocks_per_sm(launch->threads, needs->shared);
    if (needs->shared > card.shared) return sprintf(why, TOO_MUCH_SHARED, needs->shared, card.shared);
    if (needs->registers > REGISTERS_PER_BLOCK)
        return sprintf(why, "needs %d registers a block, and the limit is %d", needs->registers, REGISTERS_PER_BLOCK);
    if (in_clusters && card.arch < FIRST_WITH_CLUSTERS)
        return sprintf(why, "is launched in clusters, which need sm%d", FIRST_WITH_CLUSTERS);
    if (launch->cooperative && launch->blocks > most)
        return sprintf(why, "needs %lu cooperative blocks at once, and the limit is %lu, on %d SMs", launch->blocks,
                       most, card.sms);
    return 0;
}

/* `result` is what this GPU made of the launch. */
static void check_launch(const Launch *launch, int result) {
    const Kernel *kernel = launch->kernel;
    if (!kernel) {
        const Segment *launcher = caller();
        if (launcher->is_users)
            emit_once("CardKernel\t%.480s\t%s\tuntried\tits loading was not seen", launch->name, launcher->path);
        return;
    }
    if (!treatment_of(kernel->code)) return;
    Treatment record = *treatment_of(kernel->code);
    char why[sizeof "it " + WHY_BYTES] = "it ", *problem = why + strlen(why);
    if (record.is_limited) {
        record.shared = launch->shared + kernel_attribute(launch->function, STATIC_SHARED);
        record.registers = registers_of(launch, &record);
    }
    if (record.is_limited && is_past_limit(launch, &record, problem)) {
        NOTE("limit", kernel, "%s", problem);
        record.reach = "fails";
        record.why = why;
    } else if (result == COOPERATIVE_TOO_LARGE) {
        record.reach = "compiled";
        record.why = "its cooperative blocks do not fit this GPU";
        record.is_substituted = 1;
    }
    send_record(kernel->code, kernel->name, &record);
}

static void pose(const ApiCall *call) {
    if (!STARTS(call->function, "cuda"))
        pose_in_driver(call);
    else if (!*call->result)
        pose_in_runtime(call);
}

INSTRUMENT(stand_in, .start = read_card, .on_load = treat_code, .on_load_failure = record_failed_load,
           .after_launch = check_launch, .after_call = pose)
