// Transposition through shared memory, so that both reads and writes are coalesced. For blocks of 256 threads.

// Element (row, column) of a matrix moves from `source(matrix) + row * row_stride + column` to
// `destination(matrix) + column * column_stride + row`.
template <class Cell, class Index, class Source, class Destination>
INLINE void transpose(const Cell* __restrict__ from, Cell* __restrict__ to, Index matrices, Index rows, Index columns,
                      Index row_stride, Index column_stride, Source source, Destination destination) {
  constexpr int SIDE = 32, STEP = 256 / SIDE;
  // The padding puts the cells of a column in different banks.
  __shared__ Cell tile[SIDE][SIDE + 1];
  const Index down = (rows + SIDE - 1) / SIDE, across = (columns + SIDE - 1) / SIDE;
  const int slow = threadIdx.x / SIDE, fast = threadIdx.x % SIDE;
  each_block(matrices * down * across, [&](Index number) {
    const Index matrix = number / (down * across), row = number / across % down * SIDE, column = number % across * SIDE;
    const Index read = source(matrix) + column + fast, written = destination(matrix) + row + fast;
#pragma unroll
    for (int step = 0; step < SIDE; step += STEP) {
      const int line = slow + step;
      if (row + line < rows && column + fast < columns) tile[line][fast] = from[read + (row + line) * row_stride];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < SIDE; step += STEP) {
      const int line = slow + step;
      if (column + line < columns && row + fast < rows) to[written + (column + line) * column_stride] = tile[fast][line];
    }
  });
}
