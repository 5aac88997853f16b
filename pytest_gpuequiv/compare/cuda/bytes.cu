// Kernels that need only the size of an element.

extern "C" __global__ void gpuequiv_gather(Operand array, int size, i64 start, i64 count, char* out) {
    i64 index = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (index >= count) return;
    const char* element = array.pointer + offset_of(array, start + index) * size;
    for (int byte = 0; byte < size; ++byte) out[index * size + byte] = element[byte];
}

template <class T>
__device__ bool differs(const Operand& actual, const Operand& expected, i64 count) {
    bool found = false;
#pragma unroll 4
    for (i64 index = (i64)blockIdx.x * THREADS + threadIdx.x; index < count; index += (i64)gridDim.x * THREADS)
        found |= ((const T*)actual.pointer)[offset_of(actual, index)] !=
                 ((const T*)expected.pointer)[offset_of(expected, index)];
    return found;
}

extern "C" __global__ void gpuequiv_differs(Operand actual, Operand expected, int size, i64 count, int* out) {
    const bool found = size == 8   ? differs<u64>(actual, expected, count)
                       : size == 4 ? differs<u32>(actual, expected, count)
                       : size == 2 ? differs<u16>(actual, expected, count)
                                   : differs<u8>(actual, expected, count);
    if (__syncthreads_or(found) && threadIdx.x == 0) *out = 1;
}
