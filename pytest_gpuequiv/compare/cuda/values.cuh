// The element types, read as values of the working type.
//
// Macros: REAL, the working type, and COMPLEX.
typedef REAL real;
constexpr bool WIDE = sizeof(real) == 8;

#define INFINITE __int_as_float(0x7f800000)

struct Value { real re, im; };

INLINE float from_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// A float8 with no infinity. Its bits go to their places in a float, which is then scaled by the biases' difference.
template <int fraction_bits, int bias, int nan, int nan_mask>
struct Float8 {
    u8 x;
    INLINE Value get() const {
        const float unscaled = __int_as_float((x & 128u) << 24 | (x & 127) << (23 - fraction_bits));
        return {(x & nan_mask) == nan ? from_half(0x7e00) : unscaled * __int_as_float((254 - bias) << 23), 0};
    }
};

struct float64 { double x; INLINE Value get() const { return {(real)x, 0}; } };
struct float32 { float x; INLINE Value get() const { return {x, 0}; } };
struct float16 { u16 x; INLINE Value get() const { return {from_half(x), 0}; } };
struct bfloat16 { u16 x; INLINE Value get() const { return {__int_as_float((u32)x << 16), 0}; } };
struct float8_e5m2 { u8 x; INLINE Value get() const { return {from_half(x << 8), 0}; } };
typedef Float8<3, 7, 127, 127> float8_e4m3fn;
typedef Float8<3, 8, 128, 255> float8_e4m3fnuz;
typedef Float8<2, 16, 128, 255> float8_e5m2fnuz;
struct complex64 { float x, y; INLINE Value get() const { return {x, y}; } };
struct complex128 { double x, y; INLINE Value get() const { return {(real)x, (real)y}; } };

INLINE real magnitude(Value v) { return COMPLEX ? hypot(v.re, v.im) : fabs(v.re); }
INLINE bool is_nan(Value v) { return v.re != v.re || (COMPLEX && v.im != v.im); }
INLINE bool is_finite(Value v) { return fabs(v.re) < INFINITE && (!COMPLEX || fabs(v.im) < INFINITE); }
INLINE bool equal(Value a, Value b) { return a.re == b.re && (!COMPLEX || a.im == b.im); }
INLINE Value minus(Value a, Value b) { return {a.re - b.re, a.im - b.im}; }
INLINE Value times(Value v, real factor) { return WIDE ? Value{v.re * factor, v.im * factor} : v; }
INLINE real inner(Value a, Value b) { return COMPLEX ? a.re * b.re + a.im * b.im : a.re * b.re; }

INLINE bool mismatched(Value a, Value e) {
    return !(is_finite(a) & is_finite(e)) & !equal(a, e) & !(is_nan(a) & is_nan(e));
}

// For bounds, which have a margin for its rounding.
INLINE real quotient(real top, real bottom) { return WIDE ? top / bottom : (real)__fdividef(top, bottom); }
