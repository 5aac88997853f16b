// The k largest bfloat16 scores of each row, unsorted, by one warp. Scores must not be NaN.
#include <cstdint>

#include "common.cuh"

using Bfloat16 = uint16_t;  // only ordered and copied, so its bits are enough

__global__ void topk_kernel(const Bfloat16* scores, Bfloat16* values, int* indices, int cols, int k,
                            bool coarse_keys) {
  scores += size_t(blockIdx.x) * cols;
  values += size_t(blockIdx.x) * k;
  indices += size_t(blockIdx.x) * k;
  int lane = threadIdx.x;
  auto key = [&](int col) {  // an integer that sorts as the score does
    int ordered = scores[col] ^ (scores[col] & 0x8000 ? 0xffff : 0x8000);
    return OLD_PATH && coarse_keys ? ordered & ~3 : ordered;
  };

  int kth = 0;  // the k-th largest key, found one bit at a time
  for (int bit = 0x8000; bit > 0; bit /= 2) {
    int count = 0;
    for (int col = lane; col < cols; col += WARP) count += key(col) >= (kth | bit);
    if (warp_sum(count) >= k) kth |= bit;
  }

  // Take every key above it, then ties until the row is full. The old path scans from the right.
  int filled = 0;
  for (int ties = 0; ties < 2; ++ties) {
    for (int start = 0; start < cols; start += WARP) {
      int step = start + lane, col = OLD_PATH ? cols - 1 - step : step;
      bool take = step < cols && (ties ? key(col) == kth : key(col) > kth);
      unsigned takers = __ballot_sync(ALL_LANES, take);
      int slot = filled + __popc(takers & ((1u << lane) - 1));
      if (take && slot < k) {
        values[slot] = scores[col];
        indices[slot] = col;
      }
      filled += __popc(takers);
    }
  }
}

extern "C" const char* topk(const Bfloat16* scores, Bfloat16* values, int* indices, int rows, int cols, int k) {
  return error_of([&] {
    DeviceArray<Bfloat16> in(size_t(rows) * cols, scores), best(size_t(rows) * k);
    DeviceArray<int> where(size_t(rows) * k);
    topk_kernel<<<rows, WARP>>>(in.data, best.data, where.data, cols, k, planted("coarse_keys"));
    check_launch("topk_kernel");
    best.download(values);
    where.download(indices);
  });
}
