/* What the parts of a stand-in share. stand_in.c hands each of the probe's hooks to them. */
#include "probe.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_READY = 600, COOPERATIVE_TOO_LARGE = 720 }; /* CUresult */
enum { STATIC_SHARED = 1, REGISTERS = 4, MOST_DYNAMIC_SHARED = 8, CLUSTER_WIDTH = 11 };      /* CUfunction_attribute */
enum { SMS = 16, THREADS_PER_SM = 39, MAJOR = 75, MINOR = 76, SHARED_PER_SM = 81, SHARED_OPT_IN = 97,
       BLOCKS_PER_SM = 106, CLUSTER_LAUNCH = 120 };                                          /* CUdevice_attribute */
enum { FIRST_WITH_CLUSTERS = 90 };

extern struct Card {
    int arch; /* 0 unless this process is a stand-in */
    int sms, shared, shared_per_sm, threads_per_sm, blocks_per_sm;
    uint64_t memory; /* 0 for this GPU's */
    char title[256];
} card;

/* images.c: chooses the code that runs in place of the card's. */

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

void treat_code(const Load *load);
const Treatment *treatment_of(const Code *code); /* NULL for code that is not the user's */

/* claims.c */

const Treatment *claim_of(const char *name); /* NULL for a kernel that is the framework's own */

/* limits.c: holds launches to the card's limits, and sends each kernel's record. */

int kernel_attribute(void *handle, int attribute);
int block_registers(int per_thread, unsigned threads);
unsigned most_blocks_per_sm(unsigned threads, size_t shared, int registers);
Treatment needs_of(const Launch *launch);
void check_launch(const Launch *launch, int result);
void send_record(const Code *code, const char *kernel, const Treatment *treatment);
void record_failed_load(const Code *code, const char *kernel);
void limit_kernel_call(const ApiCall *call);

/* residency.c */

void start_grid(const Launch *launch);
void follow_grid(const Launch *launch, int result);

/* memory.c */

void limit_allocation(const ApiCall *call);
void count_memory(const ApiCall *call);
void count_free(uint64_t address);
uint64_t free_on_card(uint64_t free_here);

/* pose.c and nvml.c */

void answer_as_card(const ApiCall *call);
size_t properties_size(const char *properties);
void pose_properties(char *properties, int is_cuda_11);
void note_asked(const char *subject);
void pose_in_nvml(void);
