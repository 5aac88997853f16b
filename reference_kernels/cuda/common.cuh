// Error checks, device memory and warp helpers, shared by the kernels and the simulator.
#pragma once

#include <cuda_runtime.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

// Kernels take another path below sm_90. An H100 runs the new one from its cubin, and the old one
// when it is forced to JIT-compile the PTX for 80. Use this in device code only.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define OLD_PATH true
#else
#define OLD_PATH false
#endif

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

#define CHECK(call) check((call), #call)

inline void check(cudaError_t code, const char* what) {
  if (code != cudaSuccess)
    throw std::runtime_error(std::string(what) + ": CUDA error " + std::to_string(code) + " (" +
                             cudaGetErrorName(code) + "): " + cudaGetErrorString(code));
}

// A launch reports nothing by itself: ask whether it started, then whether it finished.
inline void check_launch(const char* kernel) {
  check(cudaGetLastError(), kernel);
  check(cudaDeviceSynchronize(), kernel);
}

// Exceptions cannot cross ctypes, so each exported function returns its error's text, or null.
template <class Body>
const char* error_of(Body body) {
  static thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

inline bool planted(const std::string& bug) {
  const char* chosen = std::getenv("PLANT_BUG");
  return chosen && bug == chosen;
}

// Device memory that starts as zeros, or as a copy of `host`.
template <class T>
struct DeviceArray {
  T* data = nullptr;
  size_t bytes;

  explicit DeviceArray(size_t count) : bytes(count * sizeof(T)) {
    CHECK(cudaMalloc(&data, bytes));
    clear();
  }
  DeviceArray(size_t count, const T* host) : DeviceArray(count) { upload(host); }
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() noexcept(false) {
    cudaError_t code = cudaFree(data);
    if (!std::uncaught_exceptions()) check(code, "cudaFree");  // an earlier error is the cause
  }

  void clear() { CHECK(cudaMemset(data, 0, bytes)); }
  void upload(const T* host) { CHECK(cudaMemcpy(data, host, bytes, cudaMemcpyHostToDevice)); }
  void download(T* host) const { CHECK(cudaMemcpy(host, data, bytes, cudaMemcpyDeviceToHost)); }
};

__host__ __device__ inline int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Every lane must call this, and every lane gets the total.
template <class T>
__device__ T warp_sum(T value) {
  for (int gap = WARP / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
  return value;
}
