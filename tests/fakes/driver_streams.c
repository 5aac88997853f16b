/* Part of driver.c: streams, and graphs captured from them.
 *
 * Work on a stream of the program's own is queued, and done only when something waits for it. So a test can tell
 * whether somebody did wait. The default stream does its work at once.
 */
enum { MOST_WORK = 64 };

/* A memset, or a launch if it has a `function`. */
typedef struct {
    char *address;
    uint16_t value;
    size_t width, count;
    void *function;
    unsigned shape[7];
} Work;

typedef struct {
    Work work[MOST_WORK];
    int count, is_capturing;
} Queue; /* a stream, or a graph */

static void perform(const Work *work) {
    for (size_t i = 0; i < work->count; i++) memcpy(work->address + i * work->width, &work->value, work->width);
}

static Queue *own_stream(void *stream) { return (uintptr_t)stream > 2 ? stream : NULL; }

static int submit(void *stream, Work work) {
    Queue *queue = own_stream(stream);
    if (!queue)
        perform(&work);
    else if (queue->count < MOST_WORK)
        queue->work[queue->count++] = work;
    return 0;
}

int cuStreamCreate(void **stream, unsigned flags) {
    *stream = calloc(1, sizeof(Queue));
    return report("cuStreamCreate", (void *[]){stream, NULL}, 0, NULL);
}
int cuStreamDestroy_v2(void *stream) { return free(stream), 0; }
int cuStreamSynchronize(void *stream) {
    Queue *queue = own_stream(stream);
    if (!queue) return 0;
    if (queue->is_capturing) return 900;
    for (int i = 0; i < queue->count; i++) perform(&queue->work[i]);
    return queue->count = 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int cuStreamIsCapturing(void *stream, int *out) { return *out = own_stream(stream) && own_stream(stream)->is_capturing, 0; }
int cuStreamBeginCapture_v2(Queue *stream, int mode) { return cuStreamSynchronize(stream), stream->is_capturing = 1, 0; }
int cuStreamEndCapture(Queue *stream, Queue **graph) {
    *graph = memcpy(malloc(sizeof *stream), stream, sizeof *stream);
    return stream->is_capturing = stream->count = 0;
}

int cuGraphGetNodes(Queue *graph, Work **nodes, size_t *count) {
    for (int i = 0; nodes && i < graph->count; i++) nodes[i] = &graph->work[i];
    return *count = graph->count, 0;
}
int cuGraphNodeGetType(Work *node, int *type) { return *type = node->function ? 0 : 2, 0; }
int cuGraphKernelNodeGetParams_v2(Work *node, void **params) {
    return params[0] = node->function, memcpy(params + 1, node->shape, sizeof node->shape), 0;
}
int cuGraphInstantiateWithFlags(Queue **executable, Queue *graph, uint64_t flags) {
    *executable = graph;
    return report("cuGraphInstantiateWithFlags", (void *[]){executable, graph, NULL}, 0, NULL);
}
int cuGraphLaunch(Queue *executable, void *stream) {
    enter("cuGraphLaunch", (void *[]){executable, stream}, NULL);
    for (int i = 0; i < executable->count; i++) submit(stream, executable->work[i]);
    return report("cuGraphLaunch", (void *[]){executable, stream}, 0, NULL);
}
