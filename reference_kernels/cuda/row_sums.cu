// An atomic reduction: blocks add to a row's total in whatever order they finish.
#include "common.cuh"

constexpr int THREADS = 256;

__global__ void row_sums_kernel(const float* x, float* sums, int cols, bool lost_block) {
  if (OLD_PATH && lost_block && blockIdx.y == gridDim.y - 1) return;
  int row = blockIdx.x, lane = threadIdx.x, col = blockIdx.y * THREADS + lane;
  float value = col < cols ? x[size_t(row) * cols + col] : 0.0f;

  if (OLD_PATH) {  // a tree in shared memory, then one atomic for the block
    __shared__ float partial[THREADS];
    partial[lane] = value;
    for (int half = THREADS / 2; half > 0; half /= 2) {
      __syncthreads();
      if (lane < half) partial[lane] += partial[lane + half];
    }
    if (lane == 0) atomicAdd(&sums[row], partial[0]);
  } else {  // shuffles, then one atomic for each warp
    value = warp_sum(value);
    if (lane % WARP == 0) atomicAdd(&sums[row], value);
  }
}

extern "C" const char* row_sums(const float* x, float* sums, int rows, int cols) {
  return error_of([&] {
    DeviceArray<float> in(size_t(rows) * cols, x), out(rows);
    dim3 grid(rows, ceil_div(cols, THREADS));
    row_sums_kernel<<<grid, THREADS>>>(in.data, out.data, cols, planted("lost_block"));
    check_launch("row_sums_kernel");
    out.download(sums);
  });
}
