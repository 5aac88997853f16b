// Writes the squares of 0..63, then __CUDA_ARCH__ to its log. Like much real code, it checks nothing.
#include <cstdio>
#include <cstring>

__global__ void squares(int *out) {
    out[threadIdx.x] = threadIdx.x * threadIdx.x;
#ifdef __CUDA_ARCH__
    out[64] = __CUDA_ARCH__;
#endif
}

int main(int argc, char **argv) {
    int host[65] = {}, *device;
    if (argc > 1 && !strcmp(argv[1], "--cpu")) {
        cudaFree(nullptr);  // opens the GPU, then falls back
        for (int i = 0; i < 64; i++) host[i] = i * i;
    } else {
        cudaMalloc(&device, sizeof host);
        cudaMemset(device, 0, sizeof host);
        squares<<<1, 64>>>(device);
        cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost);
    }
    FILE *file = fopen("squares.csv", "w");
    fprintf(file, "square\n");
    for (int i = 0; i < 64; i++) fprintf(file, "%d\n", host[i]);
    printf("source path %d\n", host[64]);
    return fclose(file);
}
