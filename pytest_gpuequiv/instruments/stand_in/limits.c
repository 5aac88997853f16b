/* Holds the user's launches to the card's limits, and sends the record of each kernel. */
#include "stand_in.h"

enum { REGISTERS_PER_BLOCK = 65536, REGISTERS_PER_SM = 65536, REGISTER_STEP = 8, WARP = 32, WHY_BYTES = 200 };

static int is_limited(const Kernel *kernel) {
    const Treatment *treatment = kernel ? treatment_of(kernel->code) : NULL;
    return treatment && treatment->is_limited;
}

/* A launch names its kernel by a CUfunction or by a CUkernel. */
int kernel_attribute(void *handle, int attribute) {
    int value = 0, device = 0;
    if (!DRIVER(cuFuncGetAttribute, (int *, int, void *), &value, attribute, handle)) return value;
    DRIVER(cuCtxGetDevice, (int *), &device);
    DRIVER(cuKernelGetAttribute, (int *, int, void *, int), &value, attribute, handle, device);
    return value;
}

static unsigned rounded_up(unsigned count, unsigned step) { return (count + step - 1) / step * step; }

int block_registers(int per_thread, unsigned threads) {
    return rounded_up(per_thread, REGISTER_STEP) * rounded_up(threads, WARP);
}

static unsigned at_most(unsigned blocks, size_t room, size_t need) { return need && room / need < blocks ? room / need : blocks; }

/* `registers` are a block's. If they are 0, this is an upper bound. */
unsigned most_blocks_per_sm(unsigned threads, size_t shared, int registers) {
    unsigned blocks = at_most(card.blocks_per_sm, card.threads_per_sm, rounded_up(threads, WARP));
    blocks = at_most(blocks, card.shared_per_sm, shared + card.shared_per_sm - card.shared);
    return at_most(blocks, REGISTERS_PER_SM, registers);
}

/* Of a block, as compiled for the card; 0 if that is not known. */
static int registers_of(const Kernel *kernel, unsigned threads) {
    char key[512];
    snprintf(key, sizeof key, " %s=", kernel->name);
    const char *listed = treatment_of(kernel->code)->per_thread, *found = listed ? strstr(listed, key) : NULL;
    return found ? block_registers(atoi(found + strlen(key)), threads) : 0;
}

/* The kernel's treatment, with the shared memory and the registers of this launch. */
Treatment needs_of(const Launch *launch) {
    Treatment needs = *treatment_of(launch->kernel->code);
    if (needs.is_limited) {
        needs.shared = launch->shared + kernel_attribute(launch->function, STATIC_SHARED);
        needs.registers = registers_of(launch->kernel, launch->threads);
    }
    return needs;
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

void limit_kernel_call(const ApiCall *call) {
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
        unsigned most = most_blocks_per_sm(params->threads, shared, registers_of(kernel, params->threads));
        if (*params->blocks > most) *params->blocks = most;
    }
}

/* Sends a `CardKernel`, and the notes that decide how the run ends. */
void send_record(const Code *code, const char *kernel, const Treatment *treatment) {
    emit_once("CardKernel\t%.480s\t%s\t%s\t%s\t%d\t%d", kernel, treatment->place ? treatment->place : code->origin,
              treatment->reach, treatment->why, treatment->shared, treatment->registers);
    if (treatment->lacks_image) emit_once("Note\tno image\t%.480s\t%s", kernel, code->origin);
    if (treatment->is_substituted) emit_once("Note\tsubstituted\t%.480s\t%s", kernel, treatment->why);
}

void record_failed_load(const Code *code, const char *kernel) {
    if (treatment_of(code)) send_record(code, kernel, treatment_of(code));
}

/* Whether the card would refuse this launch. If so, `why` says why. */
static int is_past_limit(const Launch *launch, const Treatment *needs, char why[static WHY_BYTES]) {
    int in_clusters = launch->cluster > 1 || kernel_attribute(launch->function, CLUSTER_WIDTH) > 1;
    uint64_t most = (uint64_t)card.sms * most_blocks_per_sm(launch->threads, needs->shared, needs->registers);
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
void check_launch(const Launch *launch, int result) {
    const Kernel *kernel = launch->kernel;
    if (!kernel) {
        const Segment *launcher = caller();
        if (launcher->is_users)
            emit_once("CardKernel\t%.480s\t%s\tuntried\tits loading was not seen", launch->name, launcher->path);
        return;
    }
    if (!treatment_of(kernel->code)) {
        const Treatment *claim = claim_of(kernel->name);
        if (claim) send_record(kernel->code, kernel->name, claim);
        return;
    }
    Treatment record = needs_of(launch);
    char why[sizeof "it " + WHY_BYTES] = "it ", *problem = why + strlen(why);
    int is_checked = record.is_limited || (launch->cooperative && strcmp(record.reach, "untried"));
    if (is_checked && is_past_limit(launch, &record, problem)) {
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
