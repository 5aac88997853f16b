/* Part of driver.c: device memory, which is the host's and starts as zeros. */

int cuMemAlloc_v2(void **out, size_t size) {
    void *params[] = {out, (void *)size};
    enter("cuMemAlloc_v2", params, NULL);
    if (params[0]) *out = calloc(1, size);
    return report("cuMemAlloc_v2", params, !params[0], NULL);
}
int cuMemAllocAsync(void **out, size_t size, void *stream) {
    *out = calloc(1, size);
    return report("cuMemAllocAsync", (void *[]){out, (void *)size, stream}, 0, NULL);
}
int cuMemFree_v2(void *pointer) {
    void *params[] = {pointer};
    enter("cuMemFree_v2", params, NULL);
    report("cuMemFree_v2", params, 0, NULL);
    return free(params[0]), 0;
}
int cuMemsetD8_v2(void *pointer, int value, size_t size) { return memset(pointer, value, size), 0; }
int cuMemsetD8Async(char *at, uint8_t value, size_t count, void *stream) { return submit(stream, (Work){at, value, 1, count}); }
int cuMemsetD16Async(char *at, uint16_t value, size_t count, void *stream) { return submit(stream, (Work){at, value, 2, count}); }
int cuMemcpyDtoH_v2(void *host, void *device, size_t size) {
    return memcpy(host, device, size), report("cuMemcpyDtoH_v2", NULL, 0, NULL);
}

/* Virtual memory is the host's too, so what is not mapped shows in /proc/self/maps.
 * MOCK_MEMORY and MOCK_FREE are in MiB. */
int cuMemGetInfo_v2(size_t *available, size_t *total) {
    *total = (getenv("MOCK_MEMORY") ? atol(getenv("MOCK_MEMORY")) : 81920) << 20;
    *available = getenv("MOCK_FREE") ? atol(getenv("MOCK_FREE")) << 20 : *total;
    return report("cuMemGetInfo_v2", (void *[]){available, total}, 0, NULL);
}
int cuPointerGetAttribute(int *device, int attribute, void *pointer) { return *device = 0, 0; }
int cuMemAddressReserve(uintptr_t *out, size_t size, size_t alignment, void *wanted, uint64_t flags) {
    void *start = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *out = ((uintptr_t)start / alignment + 1) * alignment, start == MAP_FAILED ? 2 : 0;
}
int cuMemCreate(void) { return 0; }
int cuMemRelease(void) { return 0; }
int mock_mappings;
int cuMemMap(void) { return mock_mappings++, 0; }
int cuMemSetAccess(void *start, size_t size) { return mprotect(start, size, PROT_READ | PROT_WRITE); }
int cuMemUnmap(void *start, size_t size) { return mprotect(start, size, PROT_NONE); }
