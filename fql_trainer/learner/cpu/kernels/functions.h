// Exponentials and activations of whole vectors, accurate to a few units in the last place of a float.
#pragma once
#include "vectors.h"

// Adding this rounds a float to a whole number, which then stands in the lowest bits of the sum.
#define ROUNDER 12582912.f

INLINE Vector clamped(Vector x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }

INLINE Vector magnitude(Vector x) { return (Vector)((Bits)x & 0x7fffffff); }

INLINE Vector polynomial(Vector x, const float* coefficient, int count) {
  Vector sum = splat(coefficient[count - 1]);
  EACH(i, count - 1) sum = fused(sum, x, splat(coefficient[count - 2 - i]));
  return sum;
}

INLINE Vector two_to(Mask n) { return (Vector)((Bits)(n + 127) << 23); }

// Splits x into n·ln 2 + r, and returns exp(r) − 1 from its Taylor series.
INLINE Vector reduced_expm1(Vector x, Mask* n) {
  static const float series[] = {1, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f};
  Vector shifted = fused(x, splat(1.44269504f), splat(ROUNDER)), whole = shifted - ROUNDER;
  Vector r = fused(whole, splat(2.12194440e-4f), fused(whole, splat(-0.693359375f), x));  // ln 2 in two parts
  *n = (Mask)((Bits)shifted - (Bits)splat(ROUNDER));
  return r * polynomial(r, series, 7);
}

// The power of two is applied in halves, so that the result overflows and underflows where it should.
INLINE Vector vector_exp(Vector x) {
  Mask n;
  Vector rest = reduced_expm1(clamped(x, -110, 90), &n);
  return (rest + 1) * two_to(n >> 1) * two_to(n - (n >> 1));
}

INLINE Vector vector_expm1(Vector x) {
  Mask n;
  Vector rest = reduced_expm1(clamped(x, -30, 89), &n), half = two_to(n - 1);
  return 2 * fused(rest, half, half - 0.5f);
}

INLINE Vector vector_tanh(Vector x) {
  Vector decay = vector_expm1(-2 * magnitude(x));
  return (Vector)((Bits)magnitude(decay / (decay + 2)) | ((Bits)x & 0x80000000));
}

INLINE Vector vector_sigmoid(Vector x) { return 1 / (1 + vector_exp(-x)); }

// 2^t for activations, where speed matters most. The polynomial is a minimax fit on [−1/2, 1/2], to within 1e-7.
INLINE Vector quick_exp2(Vector t) {
  static const float fit[] = {1, 0.693146978f, 0.240222421f, 0.0555073374f, 0.00967151281f, 0.00132647272f};
  t = clamped(t, -120, 120);
  Vector shifted = t + ROUNDER;
  return (Vector)((Bits)polynomial(t - (shifted - ROUNDER), fit, 6) + ((Bits)shifted << 23));
}

// An activation x·gate, where gate = sigmoid(u), has the derivative gate·(1 + x·u′·(1 − gate)).
INLINE Vector gated_slope(Vector x, Vector gate, Vector slope_of_u) {
  return fused(gate * (1 - gate), x * slope_of_u, gate);
}

// In SiLU, u = x. In the tanh form of GELU, u = LINEAR·x + CUBIC·x³.
#define MINUS_LOG2_E -1.44269504f
#define LINEAR 1.59576912f
#define CUBIC 0.0713548163f

INLINE Vector silu_gate(Vector x) { return 1 / (1 + quick_exp2(MINUS_LOG2_E * x)); }
INLINE Vector silu_slope(Vector x) { return gated_slope(x, silu_gate(x), splat(1)); }

// Torch and JAX compute this gate as (1 + tanh(u/2))/2, which is exactly 0 far out. It is rounded alike here, because
// Adam would turn a dead unit's tiny gradient into a full step.
INLINE Vector gelu_gate(Vector x) {
  Vector decay = quick_exp2(x * fused(x * x, splat(MINUS_LOG2_E * CUBIC), splat(MINUS_LOG2_E * LINEAR)));
  return (1 / (1 + decay) - 0.5f) + 0.5f;
}
INLINE Vector gelu_slope(Vector x) {
  return gated_slope(x, gelu_gate(x), fused(x * x, splat(3 * CUBIC), splat(LINEAR)));
}
