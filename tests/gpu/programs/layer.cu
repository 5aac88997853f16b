// Three kernels in a row, for tests/gpu/test_locate.py. The second goes wrong before sm90.
#include <cuda_runtime.h>

__global__ void twice(const float* in, float* out, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) out[index] = 2 * in[index];
}

__global__ void shift(const float* in, float* out, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
#if __CUDA_ARCH__ < 900
    if (index < count) out[index] = in[index] + (index % 64 == 63 ? 0 : 1);
#else
    if (index < count) out[index] = in[index] + 1;
#endif
}

__global__ void square(const float* in, float* out, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) out[index] = in[index] * in[index];
}

extern "C" void layer(const float* x, float* first, float* second, float* out, int count) {
    int blocks = (count + 255) / 256;
    twice<<<blocks, 256>>>(x, first, count);
    shift<<<blocks, 256>>>(first, second, count);
    square<<<blocks, 256>>>(second, out, count);
}
