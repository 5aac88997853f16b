/* Hands each launch to Python, where tracing/native.py looks at its arrays before and after. */
#include "probe.h"

static void (*tell_before)(const Launch *launch, void **arguments, void *stream);
static void (*tell_after)(void);
static __thread int muted; /* above 0 inside a launch that Python has seen for itself */
static int captures;       /* streams that are being captured into graphs */

EXPORT void gpuequiv_trace_listen(void *before, void *after) { tell_before = before, tell_after = after; }
EXPORT void gpuequiv_trace_mute(int change) { muted += change; }
EXPORT int gpuequiv_trace_captures(void) { return captures; }

static void before(const Launch *launch) {
    if (tell_before && !muted) tell_before(launch, launch->arguments, launch->stream);
}

static void after(const Launch *launch, int result) {
    if (tell_after && !muted && launch->call) tell_after();
}

static void count_captures(const ApiCall *call) {
    if (STARTS(call->function, "cuStreamBeginCapture") && !*call->result) captures++;
    if (STARTS(call->function, "cuStreamEndCapture") && captures) captures--;
}

INSTRUMENT(trace, .before_launch = before, .after_launch = after, .after_call = count_captures)
