// Matrix products: out = left · right. Their axes are rows, columns and depth.
//
// `right` is read in whole vectors, so its rows are padded, and in panels of WIDTH columns. A panel starts WIDTH times
// the stride of a column after the one before. Each element of the result adds up its
// terms in their order, so it does not depend on the tile that it falls into.
#include "vectors.h"

enum { WIDTH = PANEL * LANES, TALLEST = 6 };
// So much of a panel's depth stays in the first cache while all rows pass by.
enum { DEEPEST = 8192 / WIDTH };

__attribute__((visibility("default"))) const Index lanes = LANES, panel_width = WIDTH;

typedef struct {
  float *out;
  const float *left, *right, *start;  // the sums begin at `start`, which holds zeros or the result so far
  Index out_row, left_row, left_depth, right_depth, start_row, depth;
} Tile;

// The sums of a tile stay in registers.
INLINE void multiply(const Tile *tile, int rows, int vectors, int paired) {
  Vector sum[TALLEST][PANEL];
  EACH (r, rows)
    EACH (v, vectors) sum[r][v] = load(tile->start + r * tile->start_row + v * LANES);
  const float *left = tile->left, *right = tile->right;
  Index left_row = tile->left_row, left_depth = tile->left_depth, right_depth = tile->right_depth;
  for (Index k = tile->depth; k > 0; k--, left += left_depth, right += right_depth) {
    Vector y[PANEL];
    EACH (v, vectors) y[v] = load(right + v * LANES);
    EACH (r, rows) {
      Vector x = repeated(left + r * left_row);
      EACH (v, vectors) sum[r][v] = paired ? fused_pairs(x, y[v], sum[r][v]) : fused(x, y[v], sum[r][v]);
      __asm__ volatile("" ::: "memory");  // or clang loads every row's x first, and runs out of registers
    }
  }
  float *out = tile->out;
  Index out_row = tile->out_row;
  EACH (r, rows)
    EACH (v, vectors) store(out + r * out_row + v * LANES, sum[r][v]);
}

// A function for each shape of tile. Columns that do not fill a panel are taken one vector at a time.
typedef void Multiply(const Tile *);
#define SHAPES(rows)                                                                  \
  static void wide_##rows(const Tile *tile) { multiply(tile, rows, PANEL, 0); }       \
  static void narrow_##rows(const Tile *tile) { multiply(tile, rows, 1, 0); }         \
  static void wide_pairs_##rows(const Tile *tile) { multiply(tile, rows, PANEL, 1); } \
  static void narrow_pairs_##rows(const Tile *tile) { multiply(tile, rows, 1, 1); }
SHAPES(1)
SHAPES(4)
SHAPES(6)
#define BY_ROWS(name) {[1] = name##_1, [4] = name##_4, [6] = name##_6}
static Multiply *const MULTIPLY[2][2][TALLEST + 1] = {{BY_ROWS(narrow), BY_ROWS(wide)},
                                                      {BY_ROWS(narrow_pairs), BY_ROWS(wide_pairs)}};

// Single rows are slow, so eight rows are two tiles of four.
INLINE Index height_for(Index rows) { return rows >= 6 && rows != 8 && rows != 9 ? 6 : rows >= 4 ? 4 : 1; }

// For fewer columns than a vector has. The tile's sums pass through a block that has room for whole vectors.
static void multiply_in_block(Multiply *function, Tile tile, Index rows, Index columns, int resumed) {
  float block[TALLEST][LANES], *out = tile.out;
  Index out_row = tile.out_row;
  if (resumed) {
    memset(block, 0, sizeof block);
    for (Index r = 0; r < rows; r++) memcpy(block[r], out + r * out_row, 4 * columns);
    tile.start = block[0], tile.start_row = LANES;
  }
  tile.out = block[0], tile.out_row = LANES;
  function(&tile);
  for (Index c = 0; c < columns; c++)
    for (Index r = 0; r < rows; r++) out[r * out_row + c] = block[r][c];
}

static void product_of(const Index *size, const Array *array, int paired) {
  enum { OUT, LEFT, RIGHT };
  static const float zeros[WIDTH];
  Index rows = size[0], columns = size[1], depth = size[2];
  Tile tile = {.out_row = array[OUT].stride[0],
               .left_row = array[LEFT].stride[0],
               .left_depth = array[LEFT].stride[2],
               .right_depth = array[RIGHT].stride[2]};
  for (Index k = 0; k < depth; k += DEEPEST) {
    tile.depth = least(DEEPEST, depth - k), tile.start_row = k ? tile.out_row : 0;
    for (Index column = 0, width; column < columns; column += width) {
      width = columns - column >= WIDTH ? WIDTH : least(LANES, columns - column);
      Index within = column % WIDTH, panel = (column - within) * array[RIGHT].stride[1];
      tile.right = (float *)array[RIGHT].data + panel + within + k * tile.right_depth;
      for (Index row = 0, height; row < rows; row += height) {
        height = height_for(rows - row);
        tile.out = (float *)array[OUT].data + row * tile.out_row + column;
        tile.left = (float *)array[LEFT].data + row * tile.left_row + k * tile.left_depth;
        tile.start = k ? tile.out : zeros;
        Multiply *function = MULTIPLY[paired][width == WIDTH][height];
        if (width >= LANES) function(&tile);
        else multiply_in_block(function, tile, height, width, k > 0);
      }
    }
  }
}

KERNEL(product) { product_of(size, array, 0); }

// Each float of `left` and `right` holds the bfloat16 numbers of two neighbouring depths.
KERNEL(product_of_pairs) { product_of(size, array, 1); }
