/* Reads the calls that copy or set device memory, which take their turn on a stream as kernels do. */
#include "probe.h"

enum { AFTER_PLAIN_ARGUMENTS = 3 }; /* the destination, the source or a value, and the size */

/* Which of the call's arguments is its stream, if it is asynchronous. */
static int stream_argument(const char *name) {
    if (STARTS(name, "cuMemsetD2D") || STARTS(name, "cuMemcpyPeer")) return 5;
    if (STARTS(name, "cuMemcpy2D") || STARTS(name, "cuMemcpy3D")) return 1;
    if (strstr(name, "Ato") || strstr(name, "toA")) return 4; /* of a CUDA array */
    return AFTER_PLAIN_ARGUMENTS;
}

/* Batches are left out, since their arguments differ between releases of CUDA. */
int read_transfer(const ApiCall *call, Transfer *transfer) {
    const char *name = call->function;
    int is_copy = STARTS(name, "cuMemcpy");
    if (!(is_copy || STARTS(name, "cuMemset")) || strstr(name, "Batch") || strstr(name, "Attributes")) return 0;
    int argument = stream_argument(name);
    void *stream = strstr(name, "Async") ? call->params[argument] : NULL;
    *transfer = (Transfer){is_copy ? "a copy" : "a memset", stream_of(call, stream)};
    if (argument != AFTER_PLAIN_ARGUMENTS) return 1;
    transfer->to = (uintptr_t)call->params[0];
    transfer->from = is_copy ? (uintptr_t)call->params[1] : 0;
    return 1;
}
