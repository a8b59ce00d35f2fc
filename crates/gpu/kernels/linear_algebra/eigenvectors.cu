// The eigenvalues and eigenvectors of a general matrix, from its Schur form. Each thread substitutes for one vector.

// Brings the length of each row of the core near that of its column. Each column is multiplied by its factor.
template <class Number>
INLINE void balance(Matrix<Number> a, int start, int end, Matrix<double> factors) {
  constexpr double LIMIT = sizeof(typename Traits<Number>::Real) == 4 ? 1e12 : 1e125;
  fill(factors, [](int, int) { return 1.0; });
  bool is_settled = false;
#pragma unroll 1
  for (int round = 0; round < 100 && !is_settled; round++) {
    is_settled = true;
#pragma unroll 1
    for (int at = start; at < end; at++) {
      const Wide squares = sum(end - start, [&](int it) { return Wide{square(wide(a(start + it, at))), square(wide(a(at, start + it)))}; });
      if (squares.re == 0 || squares.im == 0) continue;
      const double down = sqrt(squares.re), across = sqrt(squares.im), factor = 1 / power_of_two(sqrt(2 * across / down));
      const double total = factors(at, 0) * factor;
      if (!(down * factor + across / factor < 0.95 * (down + across) && total < LIMIT && total > 1 / LIMIT)) continue;
      is_settled = false;
      each(a.rows, [&](int other) {
        if (other == at) return void(factors(at, 0) = total);
        a(other, at) = narrow<Number>(wide(a(other, at)) * factor);
        a(at, other) = narrow<Number>(wide(a(at, other)) / factor);
      });
    }
  }
}

// Whether a block of two rows starts here.
template <class Number>
INLINE bool is_pair(Matrix<Number> t, int at) {
  return at >= 0 && at + 1 < t.rows && size(t(at + 1, at)) != 0;
}

template <class Number>
INLINE Wide eigenvalue(Matrix<Number> t, int at) {
  const int first = is_pair(t, at) ? at : at - 1;
  if (!is_pair(t, first)) return wide(t(at, at));
  const double part = sqrt(size(t(first, first + 1))) * sqrt(size(t(first + 1, first)));
  return {wide(t(at, at)).re, first == at ? part : -part};
}

// Fills a column of `x` with the eigenvector of `t` for a value of the block that holds the same position.
template <class Number>
INLINE void back_substitute(Matrix<Number> t, Wide value, Matrix<Wide> x, int column) {
  // The smallest pivot allowed, so that repeated eigenvalues do not cause a division by zero.
  const double least = fmax(Traits<Number>::EPSILON * size(value), 1e-150);
  const auto floor = [&](Wide pivot) { return size(pivot) < least ? wide(least) : pivot; };
  const auto entry = [&](int row, int at) { return row == at ? wide(t(row, at)) - value : wide(t(row, at)); };
  const int own = is_pair(t, column - 1) ? column - 1 : column, end = own + 1 + is_pair(t, own);
  for (int row = 0; row < t.rows; row++) x(row, column) = wide(row == own ? 1.0 : 0.0);
  if (end - own == 2) x(own + 1, column) = {0, value.im / wide(t(own, own + 1)).re};
#pragma unroll 1
  for (int known = own; known > 0;) {
    const auto side = [&](int row) {
      Wide rest = {0, 0};
      for (int at = known; at < end; at++) rest = rest - wide(t(row, at)) * x(at, column);
      return rest;
    };
    const int last = known - 1, first = is_pair(t, last - 1) ? last - 1 : last;
    if (first == last) {
      x(last, column) = side(last) / floor(entry(last, last));
    } else {
      int pivot = 0;
      for (int at = 1; at < 4; at++) {
        if (size(entry(first + at / 2, first + at % 2)) > size(entry(first + pivot / 2, first + pivot % 2))) pivot = at;
      }
      const int row = first + pivot / 2, other_row = last - pivot / 2, at = first + pivot % 2, other = last - pivot % 2;
      const Wide head = floor(entry(row, at)), factor = entry(other_row, at) / head, given = side(row);
      x(other, column) = (side(other_row) - factor * given) / floor(entry(other_row, other) - factor * entry(row, other));
      x(at, column) = given / head - entry(row, other) / head * x(other, column);
    }
    const double growth = fmax(size(x(first, column)), size(x(last, column)));
    for (int row = first; row < end && growth > 1e4; row++) x(row, column) = x(row, column) * power_of_two(growth);
    known = first;
  }
}

// `left`, `right` and `basis` have no rows if they are not wanted. The arguments after the results are working memory.
template <class Number, class Result>
INLINE void eig(Matrix<Number> given, Matrix<Result> values, Matrix<Result> left, Matrix<Result> right, Matrix<Number> t,
                Matrix<Number> basis, Matrix<Number> taus, Matrix<i32> order, Matrix<double> factors, Matrix<Wide> local,
                Matrix<Wide> whole) {
  const int last = t.rows - 1;
  int start = 0, end = t.rows;
  fill(t, given);
  const double factor = moderate(t);
  if (factor != 0) {
    isolate(t, order, start, end);
    balance(t, start, end, factors);
  }
  if (factor == 0 || !triangularize(t, basis, taus)) {
    fill_with_nan(values);
    fill_with_nan(left);
    return fill_with_nan(right);
  }
  fill(values, [&](int at, int) { return narrow<Result>(eigenvalue(t, at) * factor); });
#pragma unroll 1
  for (int side = 0; side < 2; side++) {
    const bool is_left = side == 0;
    const Matrix<Result> vectors = is_left ? left : right;
    if (vectors.rows == 0) continue;
    // The left vectors are the conjugates of the right ones of the transpose, which is upper triangular if positions count backwards.
    const Matrix<Number> form = is_left ? Matrix<Number>{&t(last, last), t.rows, t.rows, -t.column_stride, -t.row_stride} : t;
    const auto place = [&](int at) { return is_left ? last - at : at; };
    each(t.rows, [&](int at) { back_substitute(form, eigenvalue(t, place(at)), local, at); });
    fill(whole, [&](int row, int column) {
      Wide total = {0, 0};
      for (int at = 0; at <= last; at++) {
        const Wide weight = local(place(at), place(column));
        total = total + wide(basis(row, at)) * (is_left ? conjugate(weight) : weight);
      }
      return is_left ? total / factors(row, 0) : total * factors(row, 0);
    });
    each(t.rows, [&](int column) {
      double top = 0, total = 0;
      int position = 0;
      for (int row = 0; row <= last; row++) top = fmax(top, size(whole(row, column)));
      const auto entry = [&](int row) { return whole(row, column) * power_of_two(top); };
      for (int row = 0; row <= last; row++) {
        total += square(entry(row));
        if (square(entry(row)) > square(entry(position))) position = row;
      }
      const bool turns = Traits<Number>::IS_COMPLEX || eigenvalue(t, column).im != 0;
      const Wide weight = (turns ? conjugate(entry(position)) / sqrt(square(entry(position))) : wide(1.0)) / sqrt(total);
      for (int row = 0; row <= last; row++) {
        const Wide found = entry(row) * weight;
        vectors(order(row, 0), column) = narrow<Result>(row == position ? wide(found.re) : found);
      }
    });
  }
}
