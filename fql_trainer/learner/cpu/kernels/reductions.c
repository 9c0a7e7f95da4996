// Kernels that combine the columns of each row: sums, extremes and LayerNorm.
#include <math.h>

#include "vectors.h"

INLINE Vector vector_sum(Vector x, Vector y) { return x + y; }
INLINE Vector vector_amax(Vector x, Vector y) { return pick(y != y, y, at_least(x, y)); }
INLINE Vector vector_amin(Vector x, Vector y) { return pick(y != y, y, at_most(x, y)); }
INLINE float scalar_sum(float x, float y) { return x + y; }
INLINE float scalar_amax(float x, float y) { return y > x || y != y ? y : x; }
INLINE float scalar_amin(float x, float y) { return y < x || y != y ? y : x; }

// Where rows are neighbours in memory, a vector takes several of them. They are combined in the same order as a row
// that is left over, so the result does not depend on how threads divide the rows.
INLINE void reduce(const Index *size, const Array *array, Vector of_vectors(Vector, Vector),
                   float of_scalars(float, float)) {
  Index rows = size[0], columns = size[1], down = array[1].stride[0], across = array[1].stride[1];
  Index to_row = array[0].stride[0], done = down == 1 && to_row == 1 && across != 1 ? rows - rows % LANES : 0;
  float *to = array[0].data;
  const float *from = array[1].data;
  for (Index row = 0; row < done; row += LANES) store(to + row, load(from + row));
  for (Index column = 1; done && column < columns; column++)
    for (Index row = 0; row < done; row += LANES)
      store(to + row, of_vectors(load(to + row), load(from + column * across + row)));

  for (Index row = done; row < rows; row++) {
    const float *x = from + row * down;
    float result = x[0];
    Index column = 1;
    if (across == 1 && columns >= LANES) {
      Vector lanes = load(x);
      for (column = LANES; column + LANES <= columns; column += LANES) lanes = of_vectors(lanes, load(x + column));
      result = lanes[0];
      for (int lane = 1; lane < LANES; lane++) result = of_scalars(result, lanes[lane]);
    }
    for (; column < columns; column++) result = of_scalars(result, x[column * across]);
    to[row * to_row] = result;
  }
}

KERNEL(sum) { reduce(size, array, vector_sum, scalar_sum); }
KERNEL(amax) { reduce(size, array, vector_amax, scalar_amax); }
KERNEL(amin) { reduce(size, array, vector_amin, scalar_amin); }

#define ROW(operand) ((float *)array[operand].data + row * array[operand].stride[0])

// From x and ε to the normalised rows, their means and their inverse deviations. Each pass goes through all rows before
// the next begins, so that one row's sums overlap with the next one's.
KERNEL(layer_norm) {
  enum { OUT, MEAN, SCALE, X, EPSILON };
  Index rows = size[0], columns = size[1], whole = columns - columns % LANES;
  float epsilon = *(float *)array[EPSILON].data;
  for (Index row = 0; row < rows; row++) {
    const float *x = ROW(X);
    Vector sums = {0};
    for (Index i = 0; i < whole; i += LANES) sums += load(x + i);
    float sum = total(sums);
    for (Index i = whole; i < columns; i++) sum += x[i];
    *ROW(MEAN) = sum / columns;
  }
  for (Index row = 0; row < rows; row++) {
    const float *x = ROW(X), mean = *ROW(MEAN);
    Vector squares = {0};
    for (Index i = 0; i < whole; i += LANES) squares += (load(x + i) - mean) * (load(x + i) - mean);
    float square = total(squares);
    for (Index i = whole; i < columns; i++) square += (x[i] - mean) * (x[i] - mean);
    *ROW(SCALE) = 1 / sqrtf(square / columns + epsilon);
  }
  for (Index row = 0; row < rows; row++) {
    float *out = ROW(OUT), *x = ROW(X), mean = *ROW(MEAN), scale = *ROW(SCALE);
    for (Index i = 0; i < whole; i += LANES) store(out + i, (load(x + i) - mean) * scale);
    for (Index i = whole; i < columns; i++) out[i] = (x[i] - mean) * scale;
  }
}

// With n the normalised x, the gradient for x is scale·(g − mean(g) − n·mean(g·n)).
KERNEL(layer_norm_backward) {
  enum { OUT, GRADIENT, X, MEAN, SCALE };
  Index rows = size[0], columns = size[1], whole = columns - columns % LANES;
  for (Index row = 0; row < rows; row++) {
    float *out = ROW(OUT), *g = ROW(GRADIENT), *x = ROW(X), mean = *ROW(MEAN), scale = *ROW(SCALE);
    Vector sums = {0}, dots = {0};
    for (Index i = 0; i < whole; i += LANES) sums += load(g + i), dots += load(g + i) * (load(x + i) - mean);
    float sum = total(sums), dot = total(dots);
    for (Index i = whole; i < columns; i++) sum += g[i], dot += g[i] * (x[i] - mean);
    float level = sum / columns, tilt = dot * scale * scale / columns;
    for (Index i = 0; i < whole; i += LANES)
      store(out + i, scale * (load(g + i) - level - (load(x + i) - mean) * tilt));
    for (Index i = whole; i < columns; i++) out[i] = scale * (g[i] - level - (x[i] - mean) * tilt);
  }
}
