// A vector of floats as wide as the instruction set that this file is compiled for. No
// other file but simd_integers.h and storage.h uses intrinsics or asks what the instruction set is.
//
// Everything in kernels/ has internal linkage and avoids the standard library: a shared inline
// function compiled for AVX-512 could be the copy that the linker keeps for every CPU.
#pragma once

#if defined(__aarch64__)
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

#include "kernels/api.h"

#if defined(SX_SANITIZED)  // unrolled code takes minutes to instrument
#define SX_LAMBDA
#define SX_UNROLL
#else
#define SX_LAMBDA __attribute__((always_inline))
#define SX_UNROLL _Pragma("GCC unroll 20")
#endif
#define SX_INLINE inline SX_LAMBDA
#define SX_QUOTE(name) #name
#define SX_NAME(name) SX_QUOTE(name)

namespace sx::kernels {
namespace {

// SX_EMULATE_AVX512 gives that build's sizes to any CPU, so that its logic can be tested there.
#if defined(__AVX512F__) || defined(SX_EMULATE_AVX512)
constexpr int kLanes = 16, kRegisters = 32;
constexpr bool kSkippingZerosGains = true;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
constexpr bool kSkippingZerosGains = true;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
constexpr bool kSkippingZerosGains = false;
#else
constexpr int kLanes = 4, kRegisters = 16;
constexpr bool kSkippingZerosGains = false;
#endif

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Ints = std::int32_t __attribute__((vector_size(kLanes * 4)));
// Clang lowers the alignment only in a typedef.
typedef float Unaligned __attribute__((vector_size(kLanes * 4), aligned(4)));

constexpr float kInfinity = __builtin_inff();

template <class T, int Count>
constexpr List<T> list_of(const T (&rows)[Count]) {
  return {rows, rows + Count};
}

SX_INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
SX_INLINE Vec splat(float x) { return x - Vec{}; }
SX_INLINE Vec load(const float* p) { return *reinterpret_cast<const Unaligned*>(p); }
SX_INLINE void store(float* p, Vec v) { *reinterpret_cast<Unaligned*>(p) = v; }

SX_INLINE Ints lane_numbers() {
  Ints index{};
  SX_UNROLL
  for (int i = 0; i < kLanes; ++i) index[i] = i;
  return index;
}

SX_INLINE Ints first_lanes(i64 count) {
  return lane_numbers() < static_cast<std::int32_t>(lesser(count, kLanes));
}

// These two touch only the first `count` floats; the other lanes read as zero.
SX_INLINE Vec load(const float* p, i64 count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(p);
#if defined(SX_EMULATE_AVX512)
  Vec v{};
  __builtin_memcpy(&v, p, count * sizeof(float));
  return v;
#elif defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), p);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(p, (__m256i)first_lanes(count));
#else
  return Vec{p[0], count > 1 ? p[1] : 0.f, count > 2 ? p[2] : 0.f, 0.f};
#endif
}

SX_INLINE void store(float* p, Vec v, i64 count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(p, v);
#if defined(SX_EMULATE_AVX512)
  __builtin_memcpy(p, &v, count * sizeof(float));
#elif defined(__AVX512F__)
  _mm512_mask_storeu_ps(p, static_cast<__mmask16>((1u << count) - 1), v);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(p, (__m256i)first_lanes(count), v);
#else
  p[0] = v[0];
  if (count > 1) p[1] = v[1];
  if (count > 2) p[2] = v[2];
#endif
}

SX_INLINE void add_scaled(Vec& sum, float factor, Vec x) {
#if defined(__aarch64__)
  // The compiler would spread the factor over a vector, which takes a multiplier's turn.
  asm("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(x), "w"(factor));
#else
  sum += splat(factor) * x;
#endif
}

// A NaN in x comes through; one in the bound does not.
// GCC makes a comparison and a blend of the portable form where the bound is a constant.
#if defined(__AVX512F__) && !defined(SX_EMULATE_AVX512)
SX_INLINE Vec at_least(Vec x, Vec low) { return _mm512_maskz_max_ps(0xffff, low, x); }
SX_INLINE Vec at_most(Vec x, Vec high) { return _mm512_maskz_min_ps(0xffff, high, x); }
#elif defined(__AVX2__) && !defined(SX_EMULATE_AVX512)
SX_INLINE Vec at_least(Vec x, Vec low) { return _mm256_max_ps(low, x); }
SX_INLINE Vec at_most(Vec x, Vec high) { return _mm256_min_ps(high, x); }
#else
SX_INLINE Vec at_least(Vec x, Vec low) { return low > x ? low : x; }
SX_INLINE Vec at_most(Vec x, Vec high) { return high < x ? high : x; }
#endif
SX_INLINE Vec clamp(Vec x, Vec low, Vec high) { return at_most(at_least(x, low), high); }

// A NaN on either side comes through.
SX_INLINE Vec maximum(Vec x, Vec y) { return y != y ? y : at_least(x, y); }
SX_INLINE Vec minimum(Vec x, Vec y) { return y != y ? y : at_most(x, y); }

SX_INLINE Vec absolute(Vec x) { return (Vec)((Ints)x & 0x7fffffff); }
SX_INLINE Vec with_sign_of(Vec magnitude, Vec x) {
  return (Vec)((Ints)magnitude | ((Ints)x & ~0x7fffffff));
}

SX_INLINE Vec square_root(Vec x) {
#if defined(SX_EMULATE_AVX512)
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#elif defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__aarch64__)
  return vsqrtq_f32(x);
#else
  return _mm_sqrt_ps(x);
#endif
}

// A bit for each lane that is not zero. A NaN is not.
SX_INLINE std::uint64_t nonzero_lanes(Vec x) {
#if defined(SX_EMULATE_AVX512)
  std::uint64_t bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= std::uint64_t{x[i] != 0} << i;
  return bits;
#elif defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, Vec{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((Vec)(x != Vec{}));
#elif defined(__aarch64__)
  return vaddvq_s32((x != Vec{}) & Ints{1, 2, 4, 8});
#else
  return _mm_movemask_ps((Vec)(x != Vec{}));
#endif
}

// Four floats, whatever the width of a vector.
#if defined(__aarch64__)
using Quad = Vec;
SX_INLINE Quad load_quad(const float* p) { return load(p); }
SX_INLINE void store_quad(float* p, Quad v) { store(p, v); }
SX_INLINE void transpose_quads(Quad (&v)[4]) {
  const Quad low[] = {vzip1q_f32(v[0], v[2]), vzip1q_f32(v[1], v[3])};
  const Quad high[] = {vzip2q_f32(v[0], v[2]), vzip2q_f32(v[1], v[3])};
  v[0] = vzip1q_f32(low[0], low[1]), v[1] = vzip2q_f32(low[0], low[1]);
  v[2] = vzip1q_f32(high[0], high[1]), v[3] = vzip2q_f32(high[0], high[1]);
}
#else
using Quad = __m128;
SX_INLINE Quad load_quad(const float* p) { return _mm_loadu_ps(p); }
SX_INLINE void store_quad(float* p, Quad v) { _mm_storeu_ps(p, v); }
SX_INLINE void transpose_quads(Quad (&v)[4]) { _MM_TRANSPOSE4_PS(v[0], v[1], v[2], v[3]); }
#endif

// Hides from the compiler where a pointer or an integer came from.
template <class T>
SX_INLINE void keep_in_register(T& value) {
  asm("" : "+r"(value));
}

// Lane i of the result is lane index[i] of x.
SX_INLINE Vec permute(Vec x, Ints index) {
#if defined(__clang__)
  Vec moved;
  for (int i = 0; i < kLanes; ++i) moved[i] = x[index[i]];
  return moved;
#else
  return __builtin_shuffle(x, index);
#endif
}

// The lanes of y count on from those of x.
SX_INLINE Vec permute(Vec x, Vec y, Ints index) {
#if defined(__clang__)
  Vec moved;
  for (int i = 0; i < kLanes; ++i)
    moved[i] = index[i] < kLanes ? x[index[i]] : y[index[i] - kLanes];
  return moved;
#else
  return __builtin_shuffle(x, y, index);
#endif
}

template <class F>
SX_INLINE float across_lanes(Vec x, F combine) {
  const Ints index = lane_numbers();
  SX_UNROLL
  for (int step = kLanes / 2; step > 0; step /= 2) x = combine(x, permute(x, index ^ step));
  return x[0];
}

SX_INLINE float lane_sum(Vec x) {
  return across_lanes(x, [](Vec a, Vec b) { return a + b; });
}

// The bounds of a Finish; without a clamp they change nothing.
SX_INLINE Vec lower_bound(const Finish& f) { return splat(f.clamp ? f.low : -kInfinity); }
SX_INLINE Vec upper_bound(const Finish& f) { return splat(f.clamp ? f.high : kInfinity); }

}  // namespace
}  // namespace sx::kernels
