// Shared by the kernels. runtime.py puts it first, and pastes in what they include.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int THREADS = 256;
constexpr int MAX_AXES = 8;
constexpr u32 WARP = 0xffffffff;  // the mask of all its lanes

#define INLINE __device__ __forceinline__

// Innermost axis first, strides in elements.
struct Operand {
    const char* pointer;
    i64 axes, shape[MAX_AXES], strides[MAX_AXES];
};

// Where the element at `flat`, counted in C order, is stored.
INLINE i64 offset_of(const Operand& array, i64 flat) {
    i64 offset = 0;
    int axis = 0;
#pragma unroll 1
    for (; axis + 1 < array.axes; ++axis) {
        i64 outer = flat / array.shape[axis];
        offset += (flat - outer * array.shape[axis]) * array.strides[axis];
        flat = outer;
    }
    return offset + flat * array.strides[axis];
}
