// Split-K GEMM: SPLITS blocks share each tile of c = a @ b, and add their parts with atomics.
#include "common.cuh"

constexpr int TILE = 16;
constexpr int SPLITS = 8;

__global__ void gemm_kernel(const float* a, const float* b, float* c, int m, int n, int k, bool tail_tile) {
  if (OLD_PATH && tail_tile && blockIdx.y >= m / TILE) return;
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, split = blockIdx.z;
  int row = blockIdx.y * TILE + y, col = blockIdx.x * TILE + x;
  int steps = ceil_div(k, TILE * SPLITS);

  float sum = 0.0f;
  for (int step = 0; step < steps; ++step) {
    // The old path gives each split one stretch of k; the new one deals tiles out in turn.
    int start = TILE * (OLD_PATH ? split * steps + step : step * SPLITS + split);
    a_tile[y][x] = row < m && start + x < k ? a[size_t(row) * k + start + x] : 0.0f;
    b_tile[y][x] = col < n && start + y < k ? b[size_t(start + y) * n + col] : 0.0f;
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += a_tile[y][i] * b_tile[i][x];
    __syncthreads();
  }
  if (row < m && col < n) atomicAdd(&c[size_t(row) * n + col], sum);
}

extern "C" const char* gemm(const float* a, const float* b, float* c, int m, int n, int k) {
  return error_of([&] {
    DeviceArray<float> left(size_t(m) * k, a), right(size_t(k) * n, b), out(size_t(m) * n);
    dim3 grid(ceil_div(n, TILE), ceil_div(m, TILE), SPLITS), block(TILE, TILE);
    gemm_kernel<<<grid, block>>>(left.data, right.data, out.data, m, n, k, planted("tail_tile"));
    check_launch("gemm_kernel");
    out.download(c);
  });
}
