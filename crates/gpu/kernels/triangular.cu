// The Cholesky factorization and triangular solves, a block to each matrix or system.

// The upper factor is the transpose of the lower factor of the transpose, so the strides choose between them.
template <class Number, class Real, class Index>
INLINE void cholesky(const Number* __restrict__ operands, Number* results, Index matrices, Index order,
                     Index row_stride, Index column_stride) {
  __shared__ Real pivot;
  each_block(matrices, [&](Index matrix) {
    const Number* operand = operands + matrix * order * order;
    Number* factor = results + matrix * order * order;
    const auto at = [&](Index row, Index column) { return row * row_stride + column * column_stride; };
    bool is_definite = true;
    for (Index column = 0; column < order; column++) {
      for (Index row = column + threadIdx.x; row < order; row += blockDim.x) {
        Number rest = operand[at(row, column)];
        for (Index k = 0; k < column; k++) {
          rest = multiply_add(-factor[at(row, k)], conjugate(factor[at(column, k)]), rest);
        }
        factor[at(row, column)] = rest;
        if (row == column) pivot = real_part(rest);
      }
      __syncthreads();
      is_definite &= pivot > 0;
      const Real diagonal = sqrt(pivot);
      for (Index row = column + threadIdx.x; row < order; row += blockDim.x) {
        if (row == column) assign(factor[at(row, column)], diagonal, Real(0));
        else factor[at(row, column)] = factor[at(row, column)] / diagonal;
      }
      __syncthreads();
    }
    for (Index item = threadIdx.x; item < order * order; item += blockDim.x) {
      const Index row = item / order, column = item % order;
      const Real filler = column > row ? Real(0) : Real(real(0x7FC00000u));
      if (column > row || !is_definite) assign(factor[at(row, column)], filler, filler);
    }
  });
}

// Substitution, first unknown first. `coefficient(system, row, column)` is the lower triangle, and
// `place(system, row)` is the position of an unknown in both `given` and `solutions`.
template <bool UNIT_DIAGONAL, class Number, class Index, class Coefficient, class Locate>
INLINE void substitute(const Number* __restrict__ given, Number* solutions, Index systems, Index order,
                       Coefficient coefficient, Locate place) {
  // Double buffering needs only one barrier for each unknown.
  __shared__ Number found[2];
  each_block(systems, [&](Index system) {
    // A row belongs to one thread throughout.
    for (Index row = threadIdx.x; row < order; row += blockDim.x) {
      solutions[place(system, row)] = given[place(system, row)];
    }
    for (Index column = 0; column < order; column++) {
      if (column % blockDim.x == threadIdx.x) {
        Number& unknown = solutions[place(system, column)];
        if (!UNIT_DIAGONAL) unknown = unknown / coefficient(system, column, column);
        found[column % 2] = unknown;
      }
      __syncthreads();
      for (Index row = threadIdx.x; row < order; row += blockDim.x) {
        if (row <= column) continue;
        Number& rest = solutions[place(system, row)];
        rest = multiply_add(-coefficient(system, row, column), found[column % 2], rest);
      }
    }
  });
}
