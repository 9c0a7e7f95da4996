// What every kernel is written in: arrays, and vectors of floats. Only this file knows one CPU from another.
#pragma once
#include <stdint.h>
#include <string.h>

// A vector has LANES floats. A matrix product works on PANEL vectors of columns at a time, which fills the registers.
#if defined(LANES)  // given on the command line, to try one CPU's sizes on another
#elif defined(__AVX512F__)
#define LANES 16
#define PANEL 4
#define X86(name) _mm512_##name##_ps
#elif defined(__AVX2__) && defined(__FMA__)
#define LANES 8
#define PANEL 2
#define X86(name) _mm256_##name##_ps
#elif defined(__aarch64__)
#define LANES 4
#define PANEL 4
#define NEON
#else
#define LANES 4
#define PANEL 2
#endif

#if defined(X86)
#include <immintrin.h>
#elif defined(NEON)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
// A loop that the compiler unrolls, so that the arrays which it indexes can lie in registers.
#if defined(__clang__)
#define EACH(index, count) _Pragma("clang loop unroll(full)") for (int index = 0; index < (count); index++)
#else
#define EACH(index, count) _Pragma("GCC unroll 8") for (int index = 0; index < (count); index++)
#endif

typedef int64_t Index;
enum { FLOAT32, INT64, BOOL, UINT8 };

// An operand of a kernel. It has a stride, counted in elements, for each axis that the kernel loops over.
typedef struct {
  void *data;
  const Index *stride;
  Index type;
} Array;

// Every kernel is given the sizes of its axes, and its operands with the results first.
typedef void Kernel(const Index *size, const Array *array);
#define KERNEL(name) __attribute__((visibility("default"))) void name(const Index *size, const Array *array)

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Index least(Index a, Index b) { return a < b ? a : b; }

INLINE Vector splat(float x) { return x - (Vector){0}; }

// Unlike `splat`, this is sure to keep every bit.
INLINE Vector repeated(const float *from) {
#if defined(NEON)
  return vld1q_dup_f32(from);
#else
  uint32_t bits;
  memcpy(&bits, from, sizeof bits);
  return (Vector)(bits + (Bits){0});
#endif
}

INLINE Vector load(const float *from) {
  Vector x;
  memcpy(&x, from, sizeof x);
  return x;
}

INLINE void store(float *to, Vector x) { memcpy(to, &x, sizeof x); }

INLINE Vector pick(Mask mask, Vector yes, Vector no) { return (Vector)((mask & (Mask)yes) | (~mask & (Mask)no)); }

// The compiler is told to fuse nothing by itself, so a number is rounded alike whichever loop computes it.
// In `at_least` and `at_most`, an x that is NaN stays NaN.
#if defined(X86)
INLINE Vector fused(Vector x, Vector y, Vector plus) { return X86(fmadd)(x, y, plus); }
INLINE Vector at_least(Vector x, Vector bound) { return X86(max)(bound, x); }
INLINE Vector at_most(Vector x, Vector bound) { return X86(min)(bound, x); }
INLINE Vector root(Vector x) { return X86(sqrt)(x); }
#elif defined(NEON)
INLINE Vector fused(Vector x, Vector y, Vector plus) { return vfmaq_f32(plus, x, y); }
INLINE Vector at_least(Vector x, Vector bound) { return vmaxq_f32(x, bound); }
INLINE Vector at_most(Vector x, Vector bound) { return vminq_f32(x, bound); }
INLINE Vector root(Vector x) { return vsqrtq_f32(x); }
#else
INLINE Vector fused(Vector x, Vector y, Vector plus) { return x * y + plus; }
INLINE Vector at_least(Vector x, Vector bound) { return pick(x < bound, bound, x); }
INLINE Vector at_most(Vector x, Vector bound) { return pick(x > bound, bound, x); }
INLINE Vector root(Vector x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}
#endif

// Each lane of x and y holds a pair of bfloat16 numbers. This adds the products of both pairs to `plus`.
INLINE Vector fused_pairs(Vector x, Vector y, Vector plus) {
#if defined(X86) && defined(__AVX512BF16__)
  return _mm512_dpbf16_ps(plus, (__m512bh)x, (__m512bh)y);
#elif defined(NEON) && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  return vbfdotq_f32(plus, vreinterpretq_bf16_f32(x), vreinterpretq_bf16_f32(y));
#else
  plus = fused((Vector)((Bits)x & 0xffff0000), (Vector)((Bits)y & 0xffff0000), plus);
  return fused((Vector)((Bits)x << 16), (Vector)((Bits)y << 16), plus);
#endif
}

typedef float Quad __attribute__((vector_size(16)));

INLINE float total(Vector x) {
  Quad quads[LANES / 4];
  memcpy(quads, &x, sizeof x);
  EACH (quad, LANES / 4 - 1) quads[0] += quads[1 + quad];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// Makes this thread treat subnormal numbers as zeros, and returns what `restore_subnormals` needs. Adam's moments of a
// dead unit decay into that range, where arithmetic is a hundred times slower on many x86 CPUs.
#if defined(__SSE2__)
INLINE unsigned flush_subnormals(void) {
  unsigned before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(before | 0x8040);
  return before;
}
INLINE void restore_subnormals(unsigned before) { __builtin_ia32_ldmxcsr(before); }
INLINE void idle(void) { __builtin_ia32_pause(); }
#else
INLINE unsigned flush_subnormals(void) { return 0; }
INLINE void restore_subnormals(unsigned before) { (void)before; }
INLINE void idle(void) {}
#endif
