/* Answers the user's questions to the CUDA runtime and the driver as the card would.
 *
 * Frameworks and NVIDIA's libraries are told the truth, so their kernels and random numbers stay the same.
 */
#include "stand_in.h"

/* Offsets in cudaDeviceProp. CUDA 13 dropped some fields, and so moved the later ones. */
typedef struct { int sms, threads_per_sm, shared_per_sm, shared, blocks_per_sm, cluster_launch, size; } Layout;
static const Layout CUDA_12 = {388, 624, 640, 696, 712, 772, 1032}, CUDA_13 = {384, 604, 624, 672, 688, 748, 1008};
enum { MEMORY_OFFSET = 288, CAPABILITY_OFFSET = 360 };

#define FIELD(type, offset) (*(type *)(properties + (offset)))

/* Where CUDA 12 has the SM count, CUDA 13 has a flag. */
static const Layout *layout_of(const char *properties) { return FIELD(int, CUDA_12.sms) > 1 ? &CUDA_12 : &CUDA_13; }

size_t properties_size(const char *properties) { return layout_of(properties)->size; }

void pose_properties(char *properties, int is_cuda_11) {
    const Layout *layout = layout_of(properties);
    memcpy(properties, card.title, sizeof card.title);
    FIELD(int, CAPABILITY_OFFSET) = card.arch / 10;
    FIELD(int, CAPABILITY_OFFSET + sizeof(int)) = card.arch % 10;
    FIELD(int, layout->sms) = card.sms;
    FIELD(int, layout->threads_per_sm) = card.threads_per_sm;
    FIELD(size_t, layout->shared_per_sm) = card.shared_per_sm;
    FIELD(size_t, layout->shared) = card.shared;
    FIELD(int, layout->blocks_per_sm) = card.blocks_per_sm;
    if (card.memory) FIELD(size_t, MEMORY_OFFSET) = card.memory;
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
    case BLOCKS_PER_SM: *value = card.blocks_per_sm; break;
    case CLUSTER_LAUNCH: *value = card.arch >= FIRST_WITH_CLUSTERS; break;
    }
}

void note_asked(const char *subject) {
    if (!open_stream()) return;
    emit_once("Note\tasked\t%s", subject);
    emit_once("ModelShown");
}

static void pose_in_runtime(const ApiCall *call) {
    const char *name = call->function;
    int wants_properties = STARTS(name, "cudaGetDeviceProperties");
    if (!(wants_properties || STARTS(name, "cudaDeviceGetAttribute")) || !caller()->is_users) return;
    if (wants_properties) /* CUDA 11's struct is the start of CUDA 12's, whose function has a suffix. */
        pose_properties(call->params[0], layout_of(call->params[0]) == &CUDA_12 && !strchr(name, '_'));
    else
        pose_attribute(call->params[0], *(const int *)&call->params[1]);
    note_asked("the CUDA runtime");
}

/* A shared runtime keeps its answers for every library that it serves. Triton's loader asks what this GPU can take. */
static int is_users_question(void) {
    const Segment *asker = driver_caller();
    return asker->is_users && !strstr(asker->path, "libcudart") && !STARTS(basename(asker->path), "cuda_utils.");
}

static void pose_in_driver(const ApiCall *call) {
    const char *name = call->function;
    void *const *params = call->params;
    int number = *(const int *)&params[1];
    if (!strcmp(name, "cuDeviceGetAttribute") && is_users_question()) {
        pose_attribute(params[0], number);
    } else if (!strcmp(name, "cuDeviceGetName") && is_users_question()) {
        snprintf(params[0], number, "%s", card.title);
    } else if (!strcmp(name, "cuDeviceComputeCapability") && is_users_question()) {
        pose_attribute(params[0], MAJOR);
        pose_attribute(params[1], MINOR);
    } else if (!strcmp(name, "cuDeviceTotalMem_v2") && card.memory && is_users_question()) {
        *(size_t *)params[0] = card.memory;
    } else {
        return;
    }
    note_asked("the CUDA driver");
}

void answer_as_card(const ApiCall *call) {
    if (*call->result) return;
    if (STARTS(call->function, "cuda")) pose_in_runtime(call);
    if (STARTS(call->function, "cuDevice")) pose_in_driver(call);
}
