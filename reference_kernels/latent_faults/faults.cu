// Usage: faults CASE [faulty]. Each case prints a result, which on an H100 is the same with its fault as without.
#include <cooperative_groups.h>
#include <cstdio>
#include <string>

constexpr int THREADS = 256, COUNT = 1000;

__global__ void past_the_end(const int *in, int *out, bool faulty) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    int value = faulty || i < COUNT ? ((const volatile int *)in)[i] : 0;
    if (i < COUNT) out[i] = value;
}

__global__ void into_the_slack(int *out, int count, bool faulty) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < count + faulty) out[i] = i;
}

__global__ void reverse(const int *in, int *out, bool faulty) {
    __shared__ volatile int tile[THREADS];
    tile[threadIdx.x] = threadIdx.x;
    int value = in[threadIdx.x];
    __syncthreads();
    tile[threadIdx.x] = 2 * threadIdx.x;
    for (int i = 0; i < 100; i++) value = value * value % 1001;
    if (!faulty) __syncthreads();
    out[threadIdx.x] = tile[(THREADS - 1 - threadIdx.x + (value < 0)) % THREADS];
}

__global__ void padded_sum(int *out, bool faulty) {
    __shared__ volatile float tile[THREADS];
    if (threadIdx.x < 200 || !faulty) tile[threadIdx.x] = 1;
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < THREADS; i++) sum += tile[i] * (i < 200);
    out[threadIdx.x] = sum;
}

// The rest are right, and rely on what a schedule must keep.

__global__ void chained_scan(volatile int *sums) {
    if (threadIdx.x) return;
    while (blockIdx.x && !sums[blockIdx.x - 1]) {}
    sums[blockIdx.x] = blockIdx.x ? sums[blockIdx.x - 1] + 1 : 1;
}

__global__ void spin_lock(int *out) {
    if (threadIdx.x % 32) return;
    while (atomicCAS(out, 0, 1)) {}
    __threadfence();
    ((volatile int *)out)[1] += 1;
    __threadfence();
    atomicExch(out, 0);
}

__global__ void whole_grid(int *out) {
    if (!threadIdx.x) out[blockIdx.x] = blockIdx.x + 1;
    cooperative_groups::this_grid().sync();
    if (!threadIdx.x) out[gridDim.x + blockIdx.x] = out[(blockIdx.x + 1) % gridDim.x];
}

__global__ void producer_and_consumer(int *out) {
    __shared__ int slot[32];
    for (int step = 0; step < 50; step++) {
        if (threadIdx.x < 32) {
            slot[threadIdx.x] = step;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[threadIdx.x] += slot[threadIdx.x - 32];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

#if CLUSTERS
__global__ void __cluster_dims__(2) neighbours(int *out) {
    __shared__ int mine;
    auto cluster = cooperative_groups::this_cluster();
    if (!threadIdx.x) mine = blockIdx.x;
    cluster.sync();
    if (!threadIdx.x) out[blockIdx.x] = *cluster.map_shared_rank(&mine, cluster.block_rank() ^ 1);
    cluster.sync();
}
#endif

static int *zeros(int count) {
    int *data;
    cudaMalloc(&data, count * sizeof(int));
    cudaMemset(data, 0, count * sizeof(int));
    return data;
}

int main(int argc, char **argv) {
    std::string name = argv[1];
    bool faulty = argc > 2;
    bool has_slack = name == "into_the_slack" || name == "slack_and_reset";
    int count = has_slack ? COUNT - 1 : COUNT, host[COUNT];
    int *in = zeros(count), *out = zeros(count);
    if (name == "past_the_end") past_the_end<<<4, THREADS>>>(in, out, faulty);
    if (has_slack) into_the_slack<<<4, THREADS>>>(out, count, faulty);
    if (name == "reverse") reverse<<<1, THREADS>>>(in, out, faulty);
    if (name == "padded_sum") padded_sum<<<1, THREADS>>>(out, faulty);
    if (name == "chained_scan") chained_scan<<<COUNT, 1024>>>(out);
    if (name == "spin_lock") spin_lock<<<32, THREADS>>>(out);
    if (name == "producer_and_consumer") producer_and_consumer<<<1, 64>>>(out);
    void *arguments[] = {&out};
    if (name == "whole_grid") cudaLaunchCooperativeKernel((void *)whole_grid, 32, THREADS, arguments);
#if CLUSTERS
    if (name == "neighbours") neighbours<<<32, THREADS>>>(out);
#endif
    if (cudaMemcpy(host, out, count * sizeof(int), cudaMemcpyDeviceToHost) || cudaFree(in) || cudaFree(out)) return 1;
    if (name == "slack_and_reset" && (cudaDeviceReset() || cudaFree(zeros(count)))) return 1;
    long sum = 0;
    for (int i = 0; i < count; i++) sum += (long)host[i] * (i + 1);
    printf("result %ld\n", sum);
}
