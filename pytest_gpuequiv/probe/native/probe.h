/* What the parts of the probe share, and what an instrument may use. probe.c says what the probe is.
 *
 * It is compiled on first use and includes no CUDA header: the few CUDA types it needs are declared here.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define STARTS(text, prefix) (strncmp(text, prefix, sizeof prefix - 1) == 0)
#define ADD(field, amount) __atomic_fetch_add(&header->field, amount, __ATOMIC_RELAXED)

/* probe.c */

/* The start of CUpti_CallbackData. `params` is a struct of the call's arguments, in order. */
typedef struct {
    int site;
    const char *function;
    void *const *params;
    int *result;
    const char *symbol;
} ApiCall;

extern int host_arch;          /* of the real GPU */
extern __thread int own_calls; /* above 0 while the probe itself calls CUDA */
void *driver_function(const char *name);
void *stream_of(const ApiCall *call, void *stream);

/* Calls a driver function by name, unwatched. Gives its error code, or -1 if this driver lacks it. */
#define DRIVER(name, types, ...)                                            \
    ({                                                                      \
        static void *function;                                              \
        if (!function) function = driver_function(#name);                   \
        own_calls++;                                                        \
        int status = function ? ((int(*) types)function)(__VA_ARGS__) : -1; \
        own_calls--;                                                        \
        status;                                                             \
    })

/* events.c: the file through which the parent sends a run's settings, and reads what happened. */

enum { SEEN_SLOTS = 8192, SETTINGS_BYTES = 4096 };

/* stream.py mirrors this layout. It clears everything from `launches` on before each run. */
extern struct Header {
    uint64_t watching, blind, contexts, run;
    uint64_t launches, own_launches, reads, kernels, written;
    uint64_t seen[SEEN_SLOTS];     /* hashes of the events that are sent only once */
    char settings[SETTINGS_BYTES]; /* of this run */
} *header;

int open_stream(void);
uint64_t hash(const void *data, size_t size);

/* Sends an event: the name of its class in Python, then its fields in order, with tabs between. */
void emit(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The same, unless this run has sent it already. Returns whether it was sent. */
int emit_once(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* settings.c: lines such as "poison.pattern=32765". A run's own settings go before the process's. */

const char *find_setting(const char *lines, const char *name); /* its value ends at a newline; NULL if absent */
int64_t number_setting(const char *name);                      /* 0 if absent */
char *text_setting(const char *name);                          /* a copy; empty if absent */
char *copy_line(const char *text);                             /* up to its first newline; empty for NULL */

/* files.c: whose code lies at an address. */

typedef struct {
    uintptr_t start, end;
    int protection;
    const char *path;
    int is_users; /* not a framework's, nor NVIDIA's */
} Segment;

const Segment *segment_at(const void *address);
const Segment *caller(void);
const Segment *driver_caller(void); /* the same, but it may be a shared CUDA runtime */

/* handles.c: tables from a handle or an address to anything. The address of any variable names a table. */

void remember(const void *table, uint64_t handle, const void *value);
const void *recall(const void *table, uint64_t handle);

/* code.c: follows device code from its loading to its kernels' handles. */

typedef enum { UNKNOWN_FORM, CUBIN_FORM, PTX_FORM } Form; /* with a fatbin, the driver chooses */

typedef struct {
    const char *origin; /* the file that holds or loaded it, or the source line that made it */
    int is_users;
    int in_library; /* it came from a fatbin */
    Form form;
    const char *tag; /* what Python said of it, as lines of settings; NULL if nothing */
} Code;

typedef struct {
    const Code *code;
    const char *name;
    uint64_t unnamed_from; /* the first run that has not been told of it */
} Kernel;

/* Device code on its way to the driver. */
typedef struct {
    const ApiCall *call;
    Code *code;
    const char *image;      /* of a file, only the start */
    void *fatbin;           /* NULL unless the image is one */
    const Segment *segment; /* the library or program that holds that fatbin; NULL for any other image */
} Load;

void before_load(const ApiCall *call);
void after_load(const ApiCall *call);
const Kernel *kernel_of(void *handle, const char *name); /* NULL if its loading was not seen */

/* fatbin.c */

enum { PTX_IMAGE = 1, CUBIN_IMAGE = 2 };
enum { ONE_ARCH = 0x100000, ONE_FAMILY = 0x200000 }; /* among an image's flags */

typedef struct {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t unused[3], arch;
    uint64_t name, flags;
} Image;

size_t fatbin_size(void *fatbin);
Image *first_image(void *fatbin);
Image *next_image(void *fatbin, Image *image);
int arch_suffix(const Image *image); /* nonzero for code that is tied to one arch or one family */
int loads_on(const Image *image, int arch);
Image *best_image(void *fatbin, int arch, int only_ptx);
int hide_all_but(const Load *load, const Image *kept);

/* launches.c */

typedef struct {
    const ApiCall *call; /* NULL for a kernel inside a graph */
    void *function;
    const Kernel *kernel; /* NULL if its loading was not seen */
    const char *name;
    unsigned grid[3], block[3], shared, cluster, cooperative;
    uint64_t blocks;  /* in the grid */
    unsigned threads; /* in a block */
    void *stream;
    void **arguments; /* may be NULL */
} Launch;

void before_launch(const ApiCall *call);
void after_launch(const ApiCall *call);
void after_graph_instantiation(const ApiCall *call);
void after_graph_launch(const ApiCall *call);
void each_launch_in_graph(const ApiCall *call, void (*visit)(const Launch *launch)); /* the call launches that graph */

/* arguments.c */

typedef void (*PointerVisitor)(uint64_t address, int argument, void *data);
int each_pointer_in(const Launch *launch, PointerVisitor visit, void *data); /* whether its arguments could be read */

/* transfers.c */

typedef struct {
    const char *name; /* for messages */
    void *stream;
    uint64_t to, from; /* 0 unless it is of plain memory, in one dimension */
} Transfer;

int read_transfer(const ApiCall *call, Transfer *transfer); /* whether the call is a copy or a memset */

/* allocations.c */

typedef struct {
    uint64_t address;
    size_t size;
    int is_pooled; /* then earlier work on `stream` may still be using it */
    void *stream;
    const Segment *asker; /* who asked the driver; NULL for a framework's block. Only `move_allocation` has it. */
} Allocation;

void before_memory_call(const ApiCall *call);
void after_memory_call(const ApiCall *call);

/* own_code.c: kernels of an instrument's own. */

int is_capturing(void); /* whether any stream is, so that a call which waits would spoil its graph */
void after_stream_call(const ApiCall *call);
int ends_context(const ApiCall *call);
void *own_kernel(const char *ptx, const char *name); /* for the current context; NULL if it does not load */
int launch_own(void *kernel, unsigned blocks, unsigned threads, unsigned shared, void *stream, void **arguments);

/* rewriting.c: has the driver load the user's code from PTX that Python has rewritten. */

typedef struct { const char *data; size_t size; } Bytes;
typedef struct { const char *ptx, *path; } Rewritten; /* `ptx` is NULL if Python made none */

Bytes whole_image(const Load *load);
Rewritten made_by_python(const char *module, const char *argument, Bytes image);
void load_instead(const Load *load, Rewritten code);
const char *load_rewritten(const Load *load, const char *rewriter); /* gives that PTX; NULL if there is none */
uint64_t variable_of(const Launch *launch, const char *name);       /* in the kernel's module; 0 if absent */

/* instruments.c: the seam. An instrument fills in the hooks that it needs, and they run only while it is on. */

typedef struct Instrument {
    const char *name;
    void (*start)(void);      /* as the library loads, perhaps before CUDA has started */
    void (*before_run)(void); /* at a run's first CUDA call: the run's settings are new */
    void (*on_load)(const Load *load);
    void (*on_load_failure)(const Code *code, const char *kernel);
    void (*rewrite)(const Load *load); /* once every `on_load` has had its say */
    /* It may give the program other memory, by changing the address. The original stays allocated meanwhile. */
    void (*move_allocation)(Allocation *allocation);
    void (*move_back)(uint64_t *address); /* as that memory is freed: changes the address to the original's */
    void (*before_memory_call)(const ApiCall *call); /* of the driver's cuMem functions */
    void (*on_allocation)(const Allocation *allocation);
    void (*on_free)(uint64_t address); /* only the driver's: a framework's pool frees nothing */
    void (*before_launch)(const Launch *launch);
    void (*after_launch)(const Launch *launch, int result);
    void (*before_call)(const ApiCall *call); /* of the driver, but for launches */
    void (*after_call)(const ApiCall *call); /* of the driver or the runtime, but for launches and `UNWATCHED` */
    struct Instrument *next;
} Instrument;

/* As in: INSTRUMENT(poison, .on_allocation = fill) */
#define INSTRUMENT(id, ...)                                   \
    __attribute__((constructor)) static void add_##id(void) { \
        static Instrument instrument = {#id, __VA_ARGS__};    \
        add_instrument(&instrument);                          \
    }

extern Instrument *instruments;
void add_instrument(Instrument *instrument);
void notice_new_run(void);

#define EACH_INSTRUMENT(hook, ...)                                \
    for (Instrument *each = instruments; each; each = each->next) \
        if (each->hook) each->hook(__VA_ARGS__)
