// Kernels that lay floats out anew. Their axes are rows and columns.
#include "vectors.h"

INLINE void copy_chunk(float *to, const float *from, Index chunk) {
  if (chunk == LANES) store(to, load(from));
  else memcpy(to, from, 4 * chunk);
}

// The last chunk overlaps the one before it, so a row of any width needs no scalar loop.
INLINE void copy_rows(const Index *size, const Array *array, Index chunk) {
  Index rows = size[0], last = size[1] - chunk, to_row = array[0].stride[0], from_row = array[1].stride[0];
  float *to = array[0].data;
  const float *from = array[1].data;
  for (Index row = 0; row < rows; row++, to += to_row, from += from_row) {
    for (Index column = 0; column < last; column += chunk) copy_chunk(to + column, from + column, chunk);
    copy_chunk(to + last, from + last, chunk);
  }
}

INLINE Quad low_halves(Quad a, Quad b) { return (Quad){a[0], b[0], a[1], b[1]}; }
INLINE Quad high_halves(Quad a, Quad b) { return (Quad){a[2], b[2], a[3], b[3]}; }

INLINE void transpose_quads(float *to, Index to_row, const float *from, Index from_column) {
  Quad in[4];
  EACH (i, 4) memcpy(&in[i], from + i * from_column, sizeof(Quad));
  Quad a = low_halves(in[0], in[2]), b = low_halves(in[1], in[3]);
  Quad c = high_halves(in[0], in[2]), d = high_halves(in[1], in[3]);
  Quad out[4] = {low_halves(a, b), high_halves(a, b), low_halves(c, d), high_halves(c, d)};
  EACH (i, 4) memcpy(to + i * to_row, &out[i], sizeof(Quad));
}

// It goes through squares of one cache line, so that each line is used up while it is at hand.
static void transpose(const Index *size, const Array *array) {
  enum { LINE = 16 };
  Index rows = size[0], columns = size[1], to_row = array[0].stride[0], from_column = array[1].stride[1];
  float *to = array[0].data;
  const float *from = array[1].data;
  for (Index left = 0; left < columns; left += LINE)
    for (Index top = 0; top < rows; top += 4)
      for (Index at = left; at < least(left + LINE, columns); at += 4) {
        Index row = least(top, rows - 4), column = least(at, columns - 4);
        transpose_quads(to + row * to_row + column, to_row, from + column * from_column + row, from_column);
      }
}

KERNEL(copy) {
  Index rows = size[0], columns = size[1];
  Index to_row = array[0].stride[0], to_column = array[0].stride[1];
  Index from_row = array[1].stride[0], from_column = array[1].stride[1];
  int along_rows = to_column == 1 && from_column == 1;
  if (along_rows && columns >= LANES) copy_rows(size, array, LANES);
  else if (along_rows && columns >= 4) copy_rows(size, array, 4);
  else if (to_column == 1 && from_row == 1 && rows >= 4 && columns >= 4) transpose(size, array);
  else
    for (Index row = 0; row < rows; row++)
      for (Index column = 0; column < columns; column++)
        ((float *)array[0].data)[row * to_row + column * to_column] =
            ((float *)array[1].data)[row * from_row + column * from_column];
}

// To the nearest bfloat16, which ends up in the low 16 bits. A tie goes to the even one.
#define ROUNDED(bits) (((bits) + 0x7fff + ((bits) >> 16 & 1)) >> 16)

// Rounds x and y to bfloat16, and stores both in the place of one float, as `fused_pairs` reads them.
KERNEL(pair) {
  typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
  Index columns = size[1], across = array[1].stride[1], to_column = array[0].stride[1];
  for (Index row = 0; row < size[0]; row++) {
    float *to = (float *)array[0].data + row * array[0].stride[0];
    const float *x = (float *)array[1].data + row * array[1].stride[0];
    const float *y = (float *)array[2].data + row * array[2].stride[0];
    Index column = 0;
    if (to_column == 1 && across == 1)
      for (; column + LANES <= columns; column += LANES)
        store(to + column, (Vector)(ROUNDED((Bits)load(x + column)) | ROUNDED((Bits)load(y + column)) << 16));
    if (to_column == 1 && across == 2 && y == x + 1)
      for (; column + LANES / 2 <= columns; column += LANES / 2) {
        Halves both = __builtin_convertvector(ROUNDED((Bits)load(x + 2 * column)), Halves);
        memcpy(to + column, &both, sizeof both);
      }
    for (; column < columns; column++) {
      uint32_t low, high;
      memcpy(&low, x + column * across, 4), memcpy(&high, y + column * across, 4);
      uint32_t both = ROUNDED(low) | ROUNDED(high) << 16;
      memcpy(to + column * to_column, &both, 4);
    }
  }
}
