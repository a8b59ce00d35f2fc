// Householder reflectors, and the factorizations built on them. A reflector is stored in the first column of a matrix.

struct Reflector {
  double image;
  Wide tau, factor;
};

// For a column that opens with `head` and has this squared length. `factor` makes the vector from the column.
INLINE Reflector reflector(Wide head, double squared_length) {
  const double image = -copysign(sqrt(squared_length), head.re);
  const Wide gap = {head.re - image, head.im};
  return {image, -gap / image, conjugate(gap) / square(gap)};
}

// Replaces a column by its image and its reflector, and gives tau.
template <class Number>
INLINE Number make_reflector(Matrix<Number> x) {
  const double tail = greatest(x.rows - 1, [&](int row) { return size(x(row + 1, 0)); }).value;
  const Wide head = wide(x(0, 0));
  if (tail == 0 && head.im == 0) return narrow<Number>(0.0);
  const double scale = power_of_two(fmax(tail, size(head)));
  const Reflector found = reflector(head * scale, sum(x.rows, [&](int row) { return square(wide(x(row, 0)) * scale); }).re);
  each(x.rows, [&](int row) {
    x(row, 0) = narrow<Number>(row == 0 ? wide(found.image / scale) : wide(x(row, 0)) * scale * found.factor);
  });
  return narrow<Number>(found.tau);
}

// `c -= tau v v* c`, with the conjugate of `v` if asked. When there are few columns, threads share the rows of each.
template <class Number>
INLINE void reflect(Matrix<Number> packed, Number tau, Matrix<Number> c, bool conjugates) {
  if (size(tau) == 0 || c.columns == 0) return;
  const auto vector = [&](int row) {
    return row == 0 ? narrow<Number>(1.0) : conjugates ? conjugate(packed(row, 0)) : packed(row, 0);
  };
  unsigned width = blockDim.x;
  while (width / 2 >= c.columns) width /= 2;
  const unsigned groups = blockDim.x / width, column_offset = threadIdx.x % width;
#pragma unroll 1
  for (unsigned first = 0; first < c.columns; first += width) {
    const unsigned column = first + column_offset, end = column < c.columns ? c.rows : 0;
    Number along = narrow<Number>(0.0);
    __syncthreads();
    for (unsigned row = threadIdx.x / width; row < end; row += groups) {
      along = multiply_add(conjugate(vector(row)), c(row, column), along);
    }
    block_scratch()[threadIdx.x] = wide(along);
    __syncthreads();
    Wide total = {0, 0};
    for (unsigned group = 0; group < groups; group++) total = total + block_scratch()[group * width + column_offset];
    along = -(tau * narrow<Number>(total));
    for (unsigned row = threadIdx.x / width; row < end; row += groups) {
      c(row, column) = multiply_add(vector(row), along, c(row, column));
    }
  }
  __syncthreads();
}

// Multiplies `c` by `Q` or its adjoint. A product on the right is one on the left of the transpose.
template <class Number>
INLINE void apply_reflectors(Matrix<Number> packed, Matrix<Number> taus, Matrix<Number> c, bool left_side, bool adjoint) {
  if (!left_side) c = c.transposed();
#pragma unroll 1
  for (int step = 0; step < taus.rows; step++) {
    const int at = adjoint == left_side ? step : taus.rows - 1 - step;
    reflect(packed.from(at, at), adjoint ? conjugate(taus(at, 0)) : taus(at, 0), c.from(at, 0), !left_side);
  }
}

// The first columns of `Q`, for reflectors that start `shift` rows below the diagonal.
template <class Number>
INLINE void reflector_product(Matrix<Number> packed, Matrix<Number> taus, Matrix<Number> q, int shift) {
  fill_identity(q);
#pragma unroll 1
  for (int at = taus.rows - 1; at >= 0; at--) {
    reflect(packed.from(at + shift, at), taus(at, 0), q.from(at + shift, at + shift), false);
  }
}

// Clears the first column of `a`, and keeps tau.
template <class Number>
INLINE Number clear_column(Matrix<Number> a, Number& kept) {
  const Number tau = make_reflector(a);
  once([&] { kept = tau; });
  reflect(a, conjugate(tau), a.from(0, 1), false);
  return tau;
}

template <class Number>
INLINE void qr(Matrix<Number> given, Matrix<Number> a, Matrix<Number> taus) {
  fill(a, given);
#pragma unroll 1
  for (int step = 0; step < taus.rows; step++) clear_column(a.from(step, step), taus(step, 0));
}

template <class Number>
INLINE void pivoted_qr(Matrix<Number> given, Matrix<i32> marks, Matrix<Number> a, Matrix<i32> order, Matrix<Number> taus) {
  int fixed = 0;
  fill(order, [](int column, int) { return column; });
#pragma unroll 1
  for (int column = 0; column < a.columns; column++) {
    if (marks(column, 0) != 0) exchange_rows(order, fixed++, column);
  }
  fill(a, [&](int row, int column) { return given(row, order(column, 0)); });
#pragma unroll 1
  for (int step = 0; step < taus.rows; step++) {
    const Matrix<Number> rest = a.from(step, step);
    // Measuring each column anew costs no more than the reflection does.
    const int longest = step + greatest(step < fixed ? 0 : rest.columns, [&](int column) {
      double top = 0, squares = 0;
      for (int row = 0; row < rest.rows; row++) top = fmax(top, size(rest(row, column)));
      for (int row = 0; row < rest.rows; row++) squares += square(wide(rest(row, column)) * power_of_two(top));
      return sqrt(squares) / power_of_two(top);
    }).at;
    exchange_rows(a.transposed(), step, longest);
    exchange_rows(order, step, longest);
    clear_column(rest, taus(step, 0));
  }
}

template <class Number>
INLINE void reduce_to_hessenberg(Matrix<Number> a, Matrix<Number> taus) {
#pragma unroll 1
  for (int step = 0; step < taus.rows; step++) {
    const Matrix<Number> below = a.from(step + 1, step);
    reflect(below, clear_column(below, taus(step, 0)), a.from(0, step + 1).transposed(), true);
  }
}

template <class Number>
INLINE void hessenberg(Matrix<Number> given, Matrix<Number> a, Matrix<Number> taus) {
  fill(a, given);
  reduce_to_hessenberg(a, taus);
}

// Fills `a` with the Hermitian matrix that has the lower triangle of `given`.
template <class Number>
INLINE void fill_hermitian(Matrix<Number> a, Matrix<Number> given) {
  fill(a, [&](int row, int column) {
    if (row == column) return narrow<Number>(wide(given(row, row)).re);
    return row > column ? given(row, column) : conjugate(given(column, row));
  });
}

template <class Number>
INLINE void tridiagonal(Matrix<Number> given, Matrix<Number> a, Matrix<Number> taus) {
  fill_hermitian(a, given);
  reduce_to_hessenberg(a, taus);
  fill(a, [&](int row, int column) {
    return row < column ? given(row, column) : row == column ? narrow<Number>(wide(a(row, row)).re) : a(row, column);
  });
}
