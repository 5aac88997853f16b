/* Part of driver.c: device memory, which is the host's and starts as zeros. */

int cuMemAlloc_v2(void **out, size_t size) {
    *out = calloc(1, size);
    return report("cuMemAlloc_v2", (void *[]){out, (void *)size}, 0, NULL);
}
int cuMemAllocAsync(void **out, size_t size, void *stream) {
    *out = calloc(1, size);
    return report("cuMemAllocAsync", (void *[]){out, (void *)size, stream}, 0, NULL);
}
int cuMemFree_v2(void *pointer) {
    report("cuMemFree_v2", (void *[]){pointer}, 0, NULL);
    return free(pointer), 0;
}
int cuMemsetD8_v2(void *pointer, int value, size_t size) { return memset(pointer, value, size), 0; }
int cuMemsetD8Async(char *at, uint8_t value, size_t count, void *stream) { return submit(stream, (Work){at, value, 1, count}); }
int cuMemsetD16Async(char *at, uint16_t value, size_t count, void *stream) { return submit(stream, (Work){at, value, 2, count}); }
int cuMemcpyDtoH_v2(void *host, void *device, size_t size) {
    return memcpy(host, device, size), report("cuMemcpyDtoH_v2", NULL, 0, NULL);
}
