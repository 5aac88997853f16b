// Softmax of each row, by one warp.
#include <cfloat>

#include "common.cuh"

__device__ inline float warp_max(float value) {
  for (int gap = WARP / 2; gap > 0; gap /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, gap));
  return value;
}

__global__ void softmax_kernel(const float* x, float* y, int cols, bool wrong_scale) {
  x += size_t(blockIdx.x) * cols;
  y += size_t(blockIdx.x) * cols;
  float peak = -FLT_MAX, sum = 0.0f;

  if (OLD_PATH) {  // one pass for the peak, another for the sum
    for (int col = threadIdx.x; col < cols; col += WARP) peak = fmaxf(peak, x[col]);
    peak = warp_max(peak);
    for (int col = threadIdx.x; col < cols; col += WARP) sum += expf(x[col] - peak);
  } else {  // one pass, which rescales the sum whenever the peak rises
    for (int col = threadIdx.x; col < cols; col += WARP) {
      float higher = fmaxf(peak, x[col]);
      sum = sum * expf(peak - higher) + expf(x[col] - higher);
      peak = higher;
    }
    float highest = warp_max(peak);
    sum *= expf(peak - highest);
    peak = highest;
  }

  float scale = (OLD_PATH && wrong_scale ? 1.01f : 1.0f) / warp_sum(sum);
  for (int col = threadIdx.x; col < cols; col += WARP) y[col] = expf(x[col] - peak) * scale;
}

extern "C" const char* softmax(const float* x, float* y, int rows, int cols) {
  return error_of([&] {
    DeviceArray<float> in(size_t(rows) * cols, x), out(size_t(rows) * cols);
    softmax_kernel<<<rows, WARP>>>(in.data, out.data, cols, planted("wrong_scale"));
    check_launch("softmax_kernel");
    out.download(y);
  });
}
