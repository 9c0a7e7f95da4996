// Kernels that compute each element of their result from the same element of x, y, z and w. Their axes are rows and
// columns.
#include <math.h>

#include "functions.h"

enum { MOST_OPERANDS = 5, BLOCK = 512 };

// Rows of floats that a vector loop can read. `step` is LANES, or 0 where one number stands for a whole row.
typedef struct {
  float *data;
  Index row, step;
} Rows;

typedef void Loop(Index rows, Index columns, const Rows *operand);

INLINE const float *start_of(Rows operand, Index row, Vector *single) {
  const float *start = operand.data + row * operand.row;
  if (operand.step) return start;
  *single = repeated(start);
  return (const float *)single;
}

#define EACH_ELEMENT(statement)                                                        \
  for (Index row = 0; row < rows; row++)                                               \
    for (Index column = 0; column < columns; column++) {                               \
      Index at = first + row * down + column * across, place = row * columns + column; \
      statement;                                                                       \
    }

static void gather(float *block, Array from, Index first, Index rows, Index columns) {
  Index down = from.stride[0], across = from.stride[1];
  if (from.type == FLOAT32) EACH_ELEMENT(block[place] = ((float *)from.data)[at]);
  if (from.type == INT64) EACH_ELEMENT(block[place] = ((int64_t *)from.data)[at]);
  if (from.type == BOOL || from.type == UINT8) EACH_ELEMENT(block[place] = ((uint8_t *)from.data)[at]);
}

static void scatter(const float *block, Array to, Index first, Index rows, Index columns) {
  Index down = to.stride[0], across = to.stride[1];
  if (to.type == FLOAT32) EACH_ELEMENT(((float *)to.data)[at] = block[place]);
  if (to.type == INT64) EACH_ELEMENT(((int64_t *)to.data)[at] = block[place]);
  if (to.type == BOOL) EACH_ELEMENT(((uint8_t *)to.data)[at] = block[place] != 0);
}

// For other types, other strides and a row's last few columns: the operands pass through dense blocks of floats.
static void through_blocks(Loop *loop, int operands, const Index *size, const Array *array, Index first_column) {
  _Alignas(Vector) float block[MOST_OPERANDS][BLOCK + LANES];
  for (Index column = first_column; column < size[1]; column += BLOCK) {
    Index columns = least(BLOCK, size[1] - column);
    for (Index row = 0; row < size[0]; row += BLOCK / columns) {
      Index rows = least(BLOCK / columns, size[0] - row);
      Rows operand[MOST_OPERANDS] = {{block[0], 0, LANES}};
      for (int i = 1; i < operands; i++) {
        const Index *stride = array[i].stride;
        int varies = stride[0] || stride[1];
        gather(block[i], array[i], row * stride[0] + column * stride[1], varies ? rows : 1, varies ? columns : 1);
        store(block[i] + rows * columns, splat(1));
        operand[i] = (Rows){block[i], 0, varies ? LANES : 0};
      }
      loop(1, rows * columns, operand);
      scatter(block[0], array[0], row * array[0].stride[0] + column * array[0].stride[1], rows, columns);
    }
  }
}

static void map(Loop *loop, int operands, const Index *size, const Array *array) {
  Rows operand[MOST_OPERANDS];
  Index direct = size[1] - size[1] % LANES;
  for (int i = 0; i < operands; i++) {
    Index across = array[i].stride[1];
    if (array[i].type != FLOAT32 || across > 1) direct = 0;
    operand[i] = (Rows){array[i].data, array[i].stride[0], across * LANES};
  }
  if (direct) loop(size[0], direct, operand);
  if (direct < size[1]) through_blocks(loop, operands, size, array, direct);
}

typedef Vector Function(Vector x, Vector y, Vector z, Vector w);

INLINE void each_row(Function function, int inputs, Index rows, Index columns, const Rows *operand) {
  Rows out = operand[0], input[MOST_OPERANDS];
  EACH (i, inputs) input[i] = operand[1 + i];
  for (Index row = 0; row < rows; row++) {
    Vector single[MOST_OPERANDS], value[MOST_OPERANDS] = {0};
    const float *from[MOST_OPERANDS];
    EACH (i, inputs) from[i] = start_of(input[i], row, &single[i]);
    for (Index column = 0; column < columns; column += LANES) {
      EACH (i, inputs) value[i] = load(from[i]), from[i] += input[i].step;
      store(out.data + row * out.row + column, function(value[0], value[1], value[2], value[3]));
    }
  }
}

#define FLOATS(name, inputs, expression)                                                         \
  INLINE Vector name##_of_vectors(Vector x, Vector y, Vector z, Vector w) { return expression; } \
  static void name##_loop(Index rows, Index columns, const Rows *operand) {                      \
    each_row(name##_of_vectors, inputs, rows, columns, operand);                                 \
  }                                                                                              \
  KERNEL(float_##name) { map(name##_loop, 1 + inputs, size, array); }

INLINE Vector truth(Mask mask) { return (Vector)(mask & (Mask)splat(1)); }

// The rarer functions come from the C library, one lane at a time.
static Vector by_lane(float (*function)(float), Vector x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = function(x[lane]);
  return x;
}

static Vector by_lanes(float (*function)(float, float), Vector x, Vector y) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = function(x[lane], y[lane]);
  return x;
}

FLOATS(convert, 1, x)
FLOATS(add, 2, x + y)
FLOATS(sub, 2, x - y)
FLOATS(mul, 2, (x * y))
FLOATS(div, 2, x / y)
FLOATS(addcmul, 4, fused((y * w), z, x))
FLOATS(addcdiv, 4, x + w * y / z)
FLOATS(lerp, 3, pick(magnitude(z) < 0.5f, fused(z, y - x, x), fused(z - 1, y - x, y)))
FLOATS(maximum, 2, pick(y != y, y, at_least(x, y)))
FLOATS(minimum, 2, pick(y != y, y, at_most(x, y)))
FLOATS(eq, 2, truth(x == y))
FLOATS(ne, 2, truth(x != y))
FLOATS(lt, 2, truth(x < y))
FLOATS(le, 2, truth(x <= y))
FLOATS(where, 3, pick(x != 0, y, z))
FLOATS(abs, 1, magnitude(x))
FLOATS(sqrt, 1, root(x))
FLOATS(exp, 1, vector_exp(x))
FLOATS(expm1, 1, vector_expm1(x))
FLOATS(tanh, 1, vector_tanh(x))
FLOATS(sigmoid, 1, vector_sigmoid(x))
FLOATS(relu, 1, at_least(x, splat(0)))
FLOATS(threshold_backward, 3, pick(y <= z, splat(0), x))
FLOATS(gelu, 1, (x * gelu_gate(x)))
FLOATS(gelu_backward, 2, (x * gelu_slope(y)))
FLOATS(silu, 1, (x * silu_gate(x)))
FLOATS(silu_backward, 2, (x * silu_slope(y)))
FLOATS(log, 1, by_lane(logf, x))
FLOATS(log1p, 1, by_lane(log1pf, x))
FLOATS(sin, 1, by_lane(sinf, x))
FLOATS(cos, 1, by_lane(cosf, x))
FLOATS(erf, 1, by_lane(erff, x))
FLOATS(floor, 1, by_lane(floorf, x))
FLOATS(round, 1, by_lane(nearbyintf, x))
FLOATS(pow, 2, by_lanes(powf, x, y))

// Whole numbers are few, and a float would round large ones. So they are computed one by one.
static void map_integers(int64_t function(int64_t, int64_t, int64_t), int operands, const Index *size,
                         const Array *array) {
  for (Index row = 0; row < size[0]; row++)
    for (Index column = 0; column < size[1]; column++) {
      int64_t value[MOST_OPERANDS] = {0};
      for (int i = 1; i < operands; i++) {
        Index at = row * array[i].stride[0] + column * array[i].stride[1];
        value[i] = array[i].type == INT64 ? ((int64_t *)array[i].data)[at] : ((uint8_t *)array[i].data)[at];
      }
      int64_t result = function(value[1], value[2], value[3]);
      Index at = row * array[0].stride[0] + column * array[0].stride[1];
      if (array[0].type == BOOL) ((uint8_t *)array[0].data)[at] = result != 0;
      if (array[0].type == INT64) ((int64_t *)array[0].data)[at] = result;
    }
}

#define INTEGERS(name, inputs, expression)                                         \
  static int64_t name##_of(int64_t x, int64_t y, int64_t z) { return expression; } \
  KERNEL(integer_##name) { map_integers(name##_of, 1 + inputs, size, array); }

INTEGERS(convert, 1, x)
INTEGERS(add, 2, x + y)
INTEGERS(sub, 2, x - y)
INTEGERS(mul, 2, (x * y))
INTEGERS(floor_divide, 2, x / y - (x % y < 0))  // for a positive y
INTEGERS(maximum, 2, x > y ? x : y)
INTEGERS(minimum, 2, x < y ? x : y)
INTEGERS(eq, 2, x == y)
INTEGERS(ne, 2, x != y)
INTEGERS(lt, 2, x < y)
INTEGERS(le, 2, x <= y)
INTEGERS(where, 3, x ? y : z)
