// Gaussian elimination with row exchanges.

template <class Number>
INLINE void lu(Matrix<Number> given, Matrix<Number> a, Matrix<i32> pivots, Matrix<i32> permutation) {
  fill(a, given);
  fill(permutation, [](int row, int) { return row; });
#pragma unroll 1
  for (int step = 0; step < pivots.rows; step++) {
    const int pivot = step + greatest(a.rows - step, [&](int row) { return size(a(step + row, step)); }).at;
    exchange_rows(a, step, pivot);
    const Matrix<Number> rest = a.from(step, step);
    each(rest.rows, [&](int row) {
      if (row > 0 && size(rest(0, 0)) != 0) rest(row, 0) = rest(row, 0) / rest(0, 0);
      if (row > 0) return;
      pivots(step, 0) = pivot;
      exchange(permutation(step, 0), permutation(pivot, 0));
    });
    fill(rest.from(1, 1), [&](int row, int column) {
      return multiply_add(-rest(row + 1, 0), rest(0, column + 1), rest(row + 1, column + 1));
    });
  }
}

// One thread solves for one column of `b`. `upper` is that thread's workspace, for the three entries of each row of
// `U`.
template <bool PERTURB, class Number>
INLINE void tridiagonal_solve(const Number* below, const Number* on, const Number* above, Matrix<Number> b,
                              Matrix<Number> x, int column, Matrix<Number> upper) {
  struct Row {
    Number entry[3], side;
  };
  const int order = b.rows;
  const Number zero = narrow<Number>(0.0);
  const auto beyond = [&](int row) { return row + 1 < order ? above[row] : zero; };
  Row current = {{on[0], beyond(0), zero}, b(0, column)};
  double top = 0;
  bool is_singular = false;
#pragma unroll 1
  for (int row = 0; row < order; row++) {
    Row finished = current;
    if (row + 1 < order) {
      Row next = {{below[row + 1], on[row + 1], beyond(row + 1)}, b(row + 1, column)};
      if (size(next.entry[0]) > size(finished.entry[0])) exchange(finished, next);
      const Number factor = size(next.entry[0]) == 0 ? zero : next.entry[0] / finished.entry[0];
      current = {{next.entry[1] - factor * finished.entry[1], next.entry[2] - factor * finished.entry[2], zero},
                 next.side - factor * finished.side};
    }
    for (int at = 0; at < 3; at++) {
      upper(row, at) = finished.entry[at];
      top = fmax(top, size(finished.entry[at]));
    }
    x(row, column) = finished.side;
    is_singular |= size(finished.entry[0]) == 0;
  }
  Number first = zero, second = zero;
#pragma unroll 1
  for (int row = order - 1; row >= 0; row--) {
    const Number rest = x(row, column) - upper(row, 1) * first - upper(row, 2) * second;
    Number pivot = upper(row, 0);
    if (PERTURB && size(pivot) <= size(rest) * Traits<Number>::LEAST) {
      const double change = fmax(Traits<Number>::EPSILON * top, Traits<Number>::LEAST * fmax(size(rest), 1.0));
      pivot = pivot + narrow<Number>(copysign(change, wide(pivot).re));
    }
    second = first;
    x(row, column) = first = !PERTURB && is_singular ? narrow<Number>(Wide{not_a_number(), not_a_number()}) : rest / pivot;
  }
}
