// Matrix products whose operands are functions, so that one routine serves any strides, and convolutions too.

// `left(matrix, row, k)` times `right(matrix, k, column)`, for 256 threads that each sum ROWS by COLUMNS results.
// The depth is cut into `parts`, and `store(part, matrix, row, column, sum)` receives the sum over one of them.
// LEFT_DEEP and RIGHT_DEEP say whether an operand's neighbours in memory lie along the depth.
template <class Sum, int ROWS, int COLUMNS, bool LEFT_DEEP, bool RIGHT_DEEP, class Index, class Left, class Right,
          class Store>
INLINE void contract(Index matrices, Index rows, Index columns, Index depth, Index parts, Left left, Right right,
                     Store store) {
  constexpr int SIDE = 16, HEIGHT = SIDE * ROWS, WIDTH = SIDE * COLUMNS;
  // The padding keeps a load along the depth from putting all its cells in one bank.
  __shared__ Sum lefts[SIDE][HEIGHT + 1], rights[SIDE][WIDTH + 1];
  const Index down = (rows + HEIGHT - 1) / HEIGHT, across = (columns + WIDTH - 1) / WIDTH;
  const Index share = ((depth + parts - 1) / parts + SIDE - 1) / SIDE * SIDE;
  const int slow = threadIdx.x / SIDE, fast = threadIdx.x % SIDE;

  each_block(parts * matrices * down * across, [&](Index tile) {
    const Index first_column = tile % across * WIDTH, first_row = tile / across % down * HEIGHT;
    const Index matrix = tile / (across * down) % matrices, part = tile / (across * down * matrices);
    const Index end = (part + 1) * share < depth ? (part + 1) * share : depth;
    Sum sums[ROWS][COLUMNS] = {};
    for (Index start = part * share; start < end; start += SIDE) {
#pragma unroll
      for (int i = 0; i < ROWS; i++) {
        const int k = LEFT_DEEP ? fast : slow, row = i * SIDE + (LEFT_DEEP ? slow : fast);
        const bool inside = start + k < end && first_row + row < rows;
        lefts[k][row] = inside ? left(matrix, first_row + row, start + k) : Sum(0);
      }
#pragma unroll
      for (int j = 0; j < COLUMNS; j++) {
        const int k = RIGHT_DEEP ? fast : slow, column = j * SIDE + (RIGHT_DEEP ? slow : fast);
        const bool inside = start + k < end && first_column + column < columns;
        rights[k][column] = inside ? right(matrix, start + k, first_column + column) : Sum(0);
      }
      __syncthreads();
#pragma unroll 4
      for (int k = 0; k < SIDE; k++) {
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
#pragma unroll
          for (int j = 0; j < COLUMNS; j++) {
            sums[i][j] = multiply_add(lefts[k][i * SIDE + slow], rights[k][j * SIDE + fast], sums[i][j]);
          }
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
#pragma unroll
      for (int j = 0; j < COLUMNS; j++) {
        const Index row = first_row + i * SIDE + slow, column = first_column + j * SIDE + fast;
        if (row < rows && column < columns) store(part, matrix, row, column, sums[i][j]);
      }
    }
  });
}

// Like `contract`, but with one thread for each result and no shared memory. This suits matrices too narrow to reuse a
// tile, as in a depthwise convolution. With MATRICES_FIRST, adjacent threads take adjacent matrices, not rows.
template <class Sum, bool MATRICES_FIRST, class Index, class Left, class Right, class Store>
INLINE void contract_directly(Index matrices, Index rows, Index columns, Index depth, Index parts, Left left,
                              Right right, Store store) {
  const Index share = (depth + parts - 1) / parts;
  each_item(parts * matrices * rows * columns, [&](Index item) {
    const Index column = item % columns, line = item / columns % (matrices * rows);
    const Index matrix = MATRICES_FIRST ? line % matrices : line / rows;
    const Index row = MATRICES_FIRST ? line / matrices : line % rows;
    const Index part = item / (columns * matrices * rows);
    const Index end = (part + 1) * share < depth ? (part + 1) * share : depth;
    Sum sum = 0;
#pragma unroll 3
    for (Index k = part * share; k < end; k++) sum = multiply_add(left(matrix, row, k), right(matrix, k, column), sum);
    store(part, matrix, row, column, sum);
  });
}
