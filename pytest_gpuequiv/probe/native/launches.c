/* Counts kernel launches, those inside CUDA graphs too, and says where each one's code came from. */
#include "probe.h"

enum { COOPERATIVE = 2, CLUSTER_DIMENSION = 4 }; /* CUlaunchAttributeID */
enum { KERNEL_NODE = 0, CHILD_GRAPH = 4, CONDITIONAL_NODE = 13 }; /* CUgraphNodeType */
enum { MOST_KERNELS = 2000 }; /* that one run names */

typedef struct { unsigned grid[3], block[3], shared; } Shape;
typedef struct { int id, padding; unsigned value[16]; } Attribute;
typedef struct { Shape shape; void *stream; const Attribute *attributes; unsigned count; } LaunchConfig;
/* cuLaunchKernel's arguments, and CUDA_KERNEL_NODE_PARAMS. */
typedef struct { void *function; Shape shape; void *stream; void **arguments; } LaunchParams;
typedef struct { void *function; Shape shape; void **arguments, *extra, *kernel, *context; } NodeParams;

typedef struct {
    Launch *launches;
    size_t count;
    int is_partial; /* some of its nodes could not be read */
} Graph;

static char graphs; /* a table of handles */

static Launch launch_of(void *function, const char *name, const Shape *shape) {
    const Kernel *kernel = kernel_of(function, name);
    if (!name) name = kernel ? kernel->name : "(unnamed)";
    Launch launch = {.function = function, .kernel = kernel, .name = name};
    if (shape) {
        memcpy(launch.grid, shape->grid, sizeof launch.grid);
        memcpy(launch.block, shape->block, sizeof launch.block);
        launch.blocks = (uint64_t)shape->grid[0] * shape->grid[1] * shape->grid[2];
        launch.threads = shape->block[0] * shape->block[1] * shape->block[2];
        launch.shared = shape->shared;
    }
    return launch;
}

static Launch read_launch_ex(const ApiCall *call) {
    const LaunchConfig *config = call->params[0];
    Launch launch = launch_of(call->params[1], call->symbol, config ? &config->shape : NULL);
    launch.arguments = call->params[2];
    launch.stream = config ? config->stream : NULL;
    for (unsigned i = 0; config && config->attributes && i < config->count; i++) {
        const unsigned *value = config->attributes[i].value;
        if (config->attributes[i].id == COOPERATIVE) launch.cooperative = value[0];
        if (config->attributes[i].id == CLUSTER_DIMENSION) launch.cluster = value[0] * value[1] * value[2];
    }
    return launch;
}

static Launch read_plain_launch(const ApiCall *call) {
    const LaunchParams *params = (const LaunchParams *)call->params;
    int cooperative = STARTS(call->function, "cuLaunchCooperativeKernel") && !strstr(call->function, "Multi");
    if (!cooperative && !STARTS(call->function, "cuLaunchKernel")) return launch_of(params->function, call->symbol, NULL);
    Launch launch = launch_of(params->function, call->symbol, &params->shape);
    launch.cooperative = cooperative;
    launch.stream = params->stream;
    launch.arguments = params->arguments;
    return launch;
}

static Launch read_launch(const ApiCall *call) {
    Launch launch = STARTS(call->function, "cuLaunchKernelEx") ? read_launch_ex(call) : read_plain_launch(call);
    launch.call = call;
    launch.stream = stream_of(call, launch.stream);
    return launch;
}

/* Which card a launch went to: a wrapper script may have changed CUDA_VISIBLE_DEVICES. */
static void note_card(void) {
    static uint64_t noted;
    int device;
    unsigned char uuid[16];
    char digits[33];
    if (DRIVER(cuCtxGetDevice, (int *), &device) || noted >> device % 64 & 1) return;
    if (DRIVER(cuDeviceGetUuid_v2, (unsigned char *, int), uuid, device)) return;
    noted |= 1ull << device % 64;
    for (int i = 0; i < 16; i++) sprintf(digits + 2 * i, "%02x", uuid[i]);
    emit_once("DeviceUsed\t%s", digits);
}

/* The fields of `KernelRan`, in model/events.py. */
static void name_kernel(const char *name, const Code *code, const char *form) {
    if (header->kernels >= MOST_KERNELS) return;
    if (emit_once("KernelRan\t%.480s\t%s\t%d\t%d\t%s", name, code->origin, code->is_users, code->in_library, form))
        ADD(kernels, 1);
}

static const Code unseen = {.origin = ""};

/* Spelling out an event, only to find that it was sent already, would add a microsecond to each launch. */
static int may_be_unnamed(const Launch *launch) {
    Kernel *kernel = (Kernel *)launch->kernel;
    if (!kernel || strcmp(kernel->name, launch->name)) return 1;
    uint64_t run = header->run;
    return __atomic_exchange_n(&kernel->unnamed_from, run + 1, __ATOMIC_RELAXED) <= run;
}

static void kernel_ran(const Launch *launch) {
    static const char *const forms[] = {[UNKNOWN_FORM] = "unknown", [CUBIN_FORM] = "cubin", [PTX_FORM] = "ptx"};
    const Code *code = launch->kernel ? launch->kernel->code : &unseen;
    if (may_be_unnamed(launch)) name_kernel(launch->name, code, forms[code->form]);
    EACH_INSTRUMENT(after_launch, launch, 0);
}

/* Our own kernels say nothing of the user's code. */
static int is_ours(const Launch *launch) { return STARTS(launch->name, "gpuequiv_"); }

void before_launch(const ApiCall *call) {
    Instrument *interested = instruments;
    while (interested && !interested->before_launch) interested = interested->next;
    if (!interested) return;
    Launch launch = read_launch(call);
    if (!is_ours(&launch)) EACH_INSTRUMENT(before_launch, &launch);
}

void after_launch(const ApiCall *call) {
    Launch launch = read_launch(call);
    if (is_ours(&launch)) return;
    if (*call->result) {
        EACH_INSTRUMENT(after_launch, &launch, *call->result);
        return;
    }
    ADD(launches, 1);
    if (launch.kernel && launch.kernel->code->is_users) ADD(own_launches, 1);
    kernel_ran(&launch);
    note_card();
}

static void read_kernel_node(void *node, Graph *graph) {
    NodeParams params = {0};
    const char *name = NULL;
    if (DRIVER(cuGraphKernelNodeGetParams_v2, (void *, NodeParams *), node, &params)) {
        graph->is_partial = 1;
        return;
    }
    void *function = params.function ? params.function : params.kernel;
    if (DRIVER(cuFuncGetName, (const char **, void *), &name, function)) name = NULL;
    Launch launch = launch_of(function, name, &params.shape);
    if (!launch.kernel) {
        graph->is_partial = 1;
        return;
    }
    launch.name = launch.kernel->name;
    graph->launches = realloc(graph->launches, (graph->count + 1) * sizeof launch);
    graph->launches[graph->count++] = launch;
}

static void read_nodes(void *handle, Graph *graph) {
    size_t count = 0;
    graph->is_partial |= DRIVER(cuGraphGetNodes, (void *, void **, size_t *), handle, NULL, &count) != 0;
    void **nodes = calloc(count + 1, sizeof *nodes), *child;
    if (count) DRIVER(cuGraphGetNodes, (void *, void **, size_t *), handle, nodes, &count);
    for (size_t i = 0; i < count; i++) {
        int type = CONDITIONAL_NODE;
        DRIVER(cuGraphNodeGetType, (void *, int *), nodes[i], &type);
        if (type == KERNEL_NODE) read_kernel_node(nodes[i], graph);
        if (type == CHILD_GRAPH && !DRIVER(cuGraphChildGraphNodeGetGraph, (void *, void **), nodes[i], &child))
            read_nodes(child, graph);
        graph->is_partial |= type == CONDITIONAL_NODE;
    }
    free(nodes);
}

/* An executable graph cannot be looked into, so its kernels are listed when it is made. */
void after_graph_instantiation(const ApiCall *call) {
    Graph *graph = calloc(1, sizeof *graph);
    read_nodes(call->params[1], graph);
    remember(&graphs, *(uintptr_t *)call->params[0], graph);
}

void each_launch_in_graph(const ApiCall *call, void (*visit)(const Launch *launch)) {
    const Graph *graph = recall(&graphs, (uintptr_t)call->params[0]);
    for (size_t i = 0; graph && i < graph->count; i++) {
        Launch launch = graph->launches[i];
        launch.stream = stream_of(call, call->params[1]);
        visit(&launch);
    }
}

/* A graph counts as one launch. */
void after_graph_launch(const ApiCall *call) {
    const Graph *graph = recall(&graphs, (uintptr_t)call->params[0]);
    ADD(launches, 1);
    each_launch_in_graph(call, kernel_ran);
    if (!graph || graph->is_partial)
        name_kernel("(CUDA graph)", &unseen, "unread");
    else if (!graph->count)
        name_kernel("(CUDA graph)", &unseen, "cubin");
    note_card();
}
