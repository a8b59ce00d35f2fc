// The Schur form, by the QR iteration with two shifts for a real matrix and one for a complex one.

// Moves each row or column that has nothing off the diagonal, and so shows an eigenvalue, out of the core, which is the
// rows from `start` to before `end`. `order` takes the position that each row came from.
template <class Number>
INLINE void isolate(Matrix<Number> a, Matrix<i32> order, int& start, int& end) {
  fill(order, [](int row, int) { return row; });
#pragma unroll 1
  while (end - start > 1) {
    const int count = end - start;
    // The rows from the last up, and then the columns.
    const auto line = [&](int item) { return item < count ? end - 1 - item : start + item - count; };
    const Greatest found = greatest(2 * count, [&](int item) {
      for (int at = start; at < end; at++) {
        if (at != line(item) && size(item < count ? a(line(item), at) : a(at, line(item))) != 0) return 0;
      }
      return 1;
    });
    if (found.value == 0) return;
    const int from = line(found.at), to = found.at < count ? --end : start++;
    exchange_rows(a, from, to);
    exchange_rows(a.transposed(), from, to);
    exchange_rows(order, from, to);
  }
}

// Whether the entry to the left of a diagonal one is negligible, by the test of Ahues and Tisseur.
template <class Number>
INLINE bool is_negligible(Matrix<Number> t, int row) {
  constexpr double EPSILON = Traits<Number>::EPSILON, LEAST = Traits<Number>::LEAST / EPSILON;
  const double below = size(t(row, row - 1)), above = size(t(row - 1, row)), lower = size(t(row, row));
  double around = size(t(row - 1, row - 1)) + lower;
  if (around == 0) around = (row > 1 ? size(t(row - 1, row - 2)) : 0) + (row + 1 < t.rows ? size(t(row + 1, row)) : 0);
  const double gap = size(t(row - 1, row - 1) - t(row, row)), scale = fmax(below, above) + fmax(gap, lower);
  return below <= LEAST || (below <= EPSILON * around && below * (above / scale) <= fmax(LEAST, EPSILON * gap * (lower / scale)));
}

// The eigenvalue of the two rows at `at` that is nearer to their last diagonal entry.
template <class Number>
INLINE Wide nearer_value(Matrix<Number> t, int at) {
  const Wide a = wide(t(at, at)), b = wide(t(at, at + 1)), c = wide(t(at + 1, at)), d = wide(t(at + 1, at + 1));
  const double scale = power_of_two(size(a - d) + size(b) + size(c));
  const Wide half = (a - d) * (scale / 2), product = (b * scale) * (c * scale), whole = half * half + product;
  const double major = sqrt((sqrt(square(whole)) + fabs(whole.re)) / 2), minor = major == 0 ? 0 : whole.im / (2 * major);
  const Wide root = whole.re >= 0 ? Wide{major, minor} : Wide{minor, major};
  const Wide far = (conjugate(half) * root).re < 0 ? half - root : half + root;
  return size(far) == 0 ? d : d - product / far / scale;
}

// Changes the basis at up to three positions from `at`, by `I - tau v v*`. Rows of `t` from `end` on are zero there.
template <class Number>
INLINE void change_basis(Matrix<Number> t, Matrix<Number> basis, int at, int count, int end, Number tau, Number second, Number third) {
  const auto reflect_line = [&](Matrix<Number> a, int column, Number tau, Number second, Number third) {
    Number along = a(at, column) + conjugate(second) * a(at + 1, column);
    if (count == 3) along = along + conjugate(third) * a(at + 2, column);
    along = along * tau;
    a(at, column) = a(at, column) - along;
    a(at + 1, column) = a(at + 1, column) - second * along;
    if (count == 3) a(at + 2, column) = a(at + 2, column) - third * along;
  };
  each(t.columns - at, [&](int item) { reflect_line(t, at + item, conjugate(tau), second, third); });
  each(end + basis.rows, [&](int row) {
    reflect_line((row < end ? t : basis).transposed(), row < end ? row : row - end, tau, conjugate(second), conjugate(third));
  });
}

// Changes the basis so that its vector `at` takes the direction `x`, up to sign, and gives the image of `x`.
template <class Number>
INLINE Number turn_basis(Matrix<Number> t, Matrix<Number> basis, int at, int count, int end, Wide x, Wide y, Wide z) {
  if (size(y) + size(z) == 0) return narrow<Number>(x);
  const double scale = power_of_two(size(x) + size(y) + size(z));
  const Reflector found = reflector(x * scale, square(x * scale) + square(y * scale) + square(z * scale));
  change_basis(t, basis, at, count, end, narrow<Number>(found.tau), narrow<Number>(y * scale * found.factor),
               narrow<Number>(z * scale * found.factor));
  return narrow<Number>(found.image / scale);
}

// Splits a real block of two rows if its eigenvalues are real, and otherwise makes its diagonal entries equal.
template <class Number>
INLINE void standardize(Matrix<Number> t, Matrix<Number> basis, int at) {
  const Matrix<Number> block = t.from(at, at);
  // Rounding in the first change may turn the eigenvalues real.
#pragma unroll 1
  for (int attempt = 0; attempt < 2; attempt++) {
    const double scale = power_of_two(size(block(0, 0)) + size(block(0, 1)) + size(block(1, 0)) + size(block(1, 1)));
    const auto entry = [&](int row, int column) { return wide(block(row, column)).re * scale; };
    const double a = entry(0, 0), b = entry(0, 1), c = entry(1, 0), d = entry(1, 1), half = (a - d) / 2;
    if (size(block(1, 0)) == 0 || (a == d && b != 0 && (b < 0) != (c < 0))) return;
    const bool splits = half * half + b * c >= 0;
    const double offset = splits ? half + copysign(sqrt(half * half + b * c), half) : 0;
    const Givens twice = givens(b + c, d - a);
    const double x = splits ? offset : 1 + fabs(twice.cosine), y = splits ? c : twice.cosine < 0 ? -twice.sine : twice.sine;
    turn_basis(t, basis, at, 2, at + 2, wide(x), wide(y), wide(0.0));
    once([&] {
      block(0, 0) = narrow<Number>((splits ? d + offset : d + half) / scale);
      block(1, 1) = narrow<Number>((!splits ? d + half : offset == 0 ? d : d - b * c / offset) / scale);
      if (splits) block(1, 0) = narrow<Number>(0.0);
    });
  }
}

// Takes `t` to its Schur form, in a `basis` that has no rows if it is not wanted. Says whether it converged.
template <class Number>
INLINE bool triangularize(Matrix<Number> t, Matrix<Number> basis, Matrix<Number> taus) {
  constexpr bool IS_COMPLEX = Traits<Number>::IS_COMPLEX;
  const Number zero = narrow<Number>(0.0);
  reduce_to_hessenberg(t, taus);
  if (basis.rows > 0) reflector_product(t, taus, basis, 1);
  fill(t, [&](int row, int column) { return row > column + 1 ? zero : t(row, column); });
#pragma unroll 1
  for (int end = t.rows, steps = 1; end > 0; steps++) {
    const int start = greatest(end, [&](int row) { return row > 0 && is_negligible(t, row) ? row : 0; }).at;
    if (start > 0) once([&] { t(start, start - 1) = zero; });
    if (end - start <= (IS_COMPLEX ? 1 : 2)) {
      if (!IS_COMPLEX && end - start == 2) standardize(t, basis, start);
      end = start;
      steps = 0;
      continue;
    }
    if (steps > 300) return false;
    Wide shift = nearer_value(t, end - 2);
    // Some matrices are fixed points of the usual shifts.
    if (steps % 10 == 0) {
      const int row = steps % 20 == 0 || end < start + 3 ? end - 1 : start + 2;
      shift = wide(t(row, row)) + Wide{0.75, 0.66} * (size(t(row, row - 1)) + (row > 1 ? size(t(row - 1, row - 2)) : 0));
    }
#pragma unroll 1
    for (int at = start; at < end - 1; at++) {
      const int count = IS_COMPLEX || at + 2 == end ? 2 : 3;
      const auto entry = [&](int row, int column) { return wide(t(at + row, at + column)); };
      Wide x = entry(0, 0) - shift, y = entry(1, 0), z = {0, 0};
      if (at > start) {
        x = entry(0, -1), y = entry(1, -1), z = count == 3 ? entry(2, -1) : z;
      } else if (!IS_COMPLEX) {
        const double scale = power_of_two(size(x) + size(y)), below = y.re * scale;
        y = wide(below * (x.re + (entry(1, 1).re - shift.re))), z = entry(2, 1) * below;
        x = wide((x * (conjugate(x) * scale)).re + entry(0, 1).re * below);
      }
      const Number image = turn_basis(t, basis, at, count, end < at + count + 1 ? end : at + count + 1, x, y, z);
      if (at > start) each(count, [&](int row) { t(at + row, at - 1) = row == 0 ? image : zero; });
    }
  }
  return true;
}

// The arguments after the results are working memory.
template <class Number>
INLINE void schur(Matrix<Number> given, Matrix<Number> t, Matrix<Number> q, Matrix<Number> basis, Matrix<Number> taus,
                  Matrix<i32> order) {
  int start = 0, end = t.rows;
  fill(t, given);
  const double factor = moderate(t);
  isolate(t, order, start, end);
  if (factor == 0 || !triangularize(t, basis, taus)) {
    fill_with_nan(t);
    return fill_with_nan(q);
  }
  each(t.rows, t.columns, [&](int row, int column) {
    t(row, column) = narrow<Number>(wide(t(row, column)) * factor);
    q(order(row, 0), column) = basis(row, column);
  });
}
