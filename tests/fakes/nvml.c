/* A mock of the few functions of libnvidia-ml that a stand-in answers for. */
int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) { return *major = 9, *minor = 0; }
int nvmlDeviceGetMemoryInfo(void *device, unsigned long *bytes) { return bytes[0] = bytes[1] = 80ul << 30, 0; }
