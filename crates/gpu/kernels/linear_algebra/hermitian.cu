// Hermitian eigenvalues and singular values. Householder reflectors reduce the matrix to two real diagonals. One thread
// takes an implicit QL or QR step on the diagonals and records its rotations. All threads then apply the rotations,
// each to its own rows of the vectors.

constexpr int STEPS_PER_VALUE = 100;

struct Rotation {
  int first, second;
  double cosine, sine;
};

// A symmetric tridiagonal or an upper bidiagonal matrix, whose greatest entry is near 1. `beside` ends in zero.
struct Diagonals {
  double *on, *beside;
  int order;
  double epsilon;

  // Whether the off-diagonal entry is negligible. A tolerance below the shifts' rounding error would stall on clusters.
  INLINE bool splits_after(int at) const {
    return fabs(beside[at]) <= fmax(fmax(epsilon / 4, 0x1p-51) * (fabs(on[at]) + fabs(on[at + 1])), 0x1p-104);
  }
};

// The rotations of one step, for one side.
struct Rotations {
  Rotation* list;
  int count;

  INLINE Givens add(int first, int second, double x, double y) {
    const Givens found = givens(x, y);
    list[count++] = {first, second, found.cosine, found.sine};
    return found;
  }
};

// The eigenvalue of `[[near, across], [across, far]]` that is closer to `near`.
INLINE double nearer_value(double near, double across, double far) {
  const double half = (far - near) / 2, divisor = half + copysign(sqrt(half * half + across * across), half);
  return divisor == 0 ? near : near - across * across / divisor;
}

// One QL step. `first` counts the leading rows that have converged. Returns false once all rows have.
INLINE bool tridiagonal_step(Diagonals matrix, int& first, Rotations& rotations) {
  double *on = matrix.on, *beside = matrix.beside;
  while (first + 1 < matrix.order && matrix.splits_after(first)) first++;
  if (first + 1 == matrix.order) return false;
  int last = first + 1;
  while (last + 1 < matrix.order && !matrix.splits_after(last)) last++;
  double chased = on[last] - nearer_value(on[first], beside[first], on[first + 1]), moved = 0;
  Givens latest = {1, 1, 0};
  for (int at = last - 1; at >= first; at--) {
    const double kept = latest.cosine * beside[at], lower = on[at + 1] - moved;
    latest = rotations.add(at + 1, at, chased, latest.sine * beside[at]);
    beside[at + 1] = at + 1 < last ? latest.length : 0;
    const double mixed = (on[at] - lower) * latest.sine + 2 * latest.cosine * kept;
    moved = latest.sine * mixed;
    chased = latest.cosine * mixed - kept;
    on[at + 1] = lower + moved;
  }
  on[first] -= moved;
  beside[first] = chased;
  return true;
}

// One QR step. `solved` counts the trailing rows that have converged. Returns false once all rows have.
INLINE bool bidiagonal_step(Diagonals matrix, int& solved, Rotations& left, Rotations& right) {
  double *on = matrix.on, *beside = matrix.beside;
  int last = matrix.order - 1 - solved;
  for (; last > 0 && matrix.splits_after(last - 1); solved++) beside[--last] = 0;
  if (last == 0) return false;
  int first = last - 1;
  while (first > 0 && !matrix.splits_after(first - 1)) first--;
  if (first > 0) beside[first - 1] = 0;

  // No shift gets past a diagonal entry that is lost in the rounding of the greatest, so its row or column is cleared.
  double top = 0;
  for (int at = first; at <= last; at++) top = fmax(top, fmax(fabs(on[at]), fabs(beside[at])));
  int lost = first;
  while (lost <= last && fabs(on[lost]) > 0x1p-54 * top) lost++;
  if (lost <= last) {
    const bool is_row = lost < last;
    double bulge = beside[is_row ? lost : lost - 1];
    on[lost] = beside[is_row ? lost : lost - 1] = 0;
    for (int at = is_row ? lost + 1 : lost - 1; first <= at && at <= last; at += is_row ? 1 : -1) {
      const Givens found = is_row ? left.add(at, lost, on[at], bulge) : right.add(at, lost, on[at], bulge);
      on[at] = found.length;
      if (!is_row && at == first) break;
      double& next = beside[is_row ? at : at - 1];
      bulge = -found.sine * next;
      next *= found.cosine;
    }
    return true;
  }

  const double corner = beside[last - 1];
  const double shift = nearer_value(on[last] * on[last], on[last] * corner, on[last - 1] * on[last - 1] + corner * corner);
  double chased = on[first] * on[first] - shift, bulge = on[first] * beside[first];
  for (int at = first; at < last; at++) {
    const Givens across = right.add(at, at + 1, chased, bulge);
    if (at > first) beside[at - 1] = across.length;
    const double corner = across.cosine * beside[at] - across.sine * on[at], lower = across.cosine * on[at + 1];
    const Givens down =
        left.add(at, at + 1, across.cosine * on[at] + across.sine * beside[at], across.sine * on[at + 1]);
    on[at] = down.length;
    on[at + 1] = down.cosine * lower - down.sine * corner;
    chased = down.cosine * corner + down.sine * lower;
    bulge = down.sine * beside[at + 1];
    beside[at + 1] *= down.cosine;
  }
  beside[last - 1] = chased;
  return true;
}

template <class Number>
INLINE void rotate(Matrix<Number> basis, const Rotation* list, int count) {
  using Real = typename Traits<Number>::Real;
  each(basis.rows, [&](int row) {
#pragma unroll 1
    for (int at = 0; at < count; at++) {
      const Real cosine = list[at].cosine, sine = list[at].sine;
      const Number x = basis(row, list[at].first), y = basis(row, list[at].second);
      basis(row, list[at].first) = x * cosine + y * sine;
      basis(row, list[at].second) = y * cosine - x * sine;
    }
  });
}

// Finds the values of the diagonal of `on` and the subdiagonal of `beside`, leaves them in the first row of `numbers`, and
// rotates the columns of the bases. `rotations` has a row for each side. Says whether it converged.
template <bool IS_SINGULAR, class Number>
INLINE bool iterate(Matrix<Number> on, Matrix<Number> beside, Matrix<double> numbers, Matrix<Rotation> rotations,
                    Matrix<Number> left, Matrix<Number> right) {
  __shared__ int counts[2];
  const int order = numbers.columns;
  fill(numbers, [&](int row, int at) { return row == 0 ? wide(on(at, at)).re : at + 1 < order ? wide(beside(at + 1, at)).re : 0; });
  const double scale = power_of_two(greatest(order, [&](int at) { return fabs(numbers(0, at)) + fabs(numbers(1, at)); }).value);
  fill(numbers, [&](int row, int at) { return numbers(row, at) * scale; });
  const Diagonals matrix = {&numbers(0, 0), &numbers(1, 0), order, Traits<Number>::EPSILON};
  int solved = 0;
#pragma unroll 1
  for (i64 step = 0; step < (i64)STEPS_PER_VALUE * order; step++) {
    once([&] {
      Rotations first = {&rotations(0, 0), 0}, second = {&rotations(1, 0), 0};
      const bool goes_on = IS_SINGULAR ? bidiagonal_step(matrix, solved, first, second) : tridiagonal_step(matrix, solved, first);
      counts[0] = goes_on ? first.count : -1;
      counts[1] = second.count;
    });
    if (counts[0] < 0) {
      each(order, [&](int at) { numbers(0, at) /= scale; });
      return true;
    }
    rotate(left, &rotations(0, 0), counts[0]);
    if (IS_SINGULAR) rotate(right, &rotations(1, 0), counts[1]);
  }
  return false;
}

// Writes to the second row of `numbers` the rank of each value in the first row, by ascending key.
template <class Key>
INLINE void rank(Matrix<double> numbers, Key key) {
  each(numbers.columns, [&](int at) {
    int place = 0;
    for (int other = 0; other < numbers.columns; other++) {
      const double own = key(numbers(0, at)), theirs = key(numbers(0, other));
      place += theirs < own || (theirs == own && other < at);
    }
    numbers(1, at) = place;
  });
}

// `vectors` and `basis` have no rows if they are not wanted. The arguments after the results are working memory.
template <class Number, class Real>
INLINE void eigh(Matrix<Number> given, Matrix<Real> values, Matrix<Number> vectors, Matrix<Number> a, Matrix<Number> taus,
                 Matrix<Number> basis, Matrix<double> numbers, Matrix<Rotation> rotations) {
  fill_hermitian(a, given);
  const double factor = moderate(a);
  if (factor != 0) {
    reduce_to_hessenberg(a, taus);
    if (basis.rows > 0) reflector_product(a, taus, basis, 1);
  }
  if (factor == 0 || !iterate<false>(a, a, numbers, rotations, basis, basis)) {
    fill_with_nan(values);
    return fill_with_nan(vectors);
  }
  rank(numbers, [](double value) { return value; });
  each(values.rows, [&](int at) { values(numbers(1, at), 0) = numbers(0, at) * factor; });
  each(vectors.rows, vectors.columns, [&](int row, int at) { vectors(row, numbers(1, at)) = basis(row, at); });
}

// `given` has no more columns than rows. The vectors and the bases are empty if they are not wanted. The arguments after
// the results are working memory.
template <class Number, class Real>
INLINE void svd(Matrix<Number> given, Matrix<Real> values, Matrix<Number> left, Matrix<Number> right, Matrix<Number> a,
                Matrix<Number> left_taus, Matrix<Number> right_taus, Matrix<Number> left_basis, Matrix<Number> right_basis,
                Matrix<double> numbers, Matrix<Rotation> rotations) {
  fill(a, given);
  const double factor = moderate(a);
  // Reflectors of the transpose make up the conjugate of the right basis, which is what the result holds.
  const Matrix<Number> across = a.transposed();
#pragma unroll 1
  for (int step = 0; step < 2 * a.columns - 1 && factor != 0; step++) {
    const int at = step / 2;
    clear_column(step % 2 == 0 ? a.from(at, at) : across.from(at + 1, at), step % 2 == 0 ? left_taus(at, 0) : right_taus(at, 0));
  }
  if (factor != 0 && left.rows > 0) {
    reflector_product(a, left_taus, left_basis, 0);
    reflector_product(across, right_taus, right_basis, 1);
  }
  if (factor == 0 || !iterate<true>(a, across, numbers, rotations, left_basis, right_basis)) {
    fill_with_nan(values);
    fill_with_nan(left);
    return fill_with_nan(right);
  }
  rank(numbers, [](double value) { return -fabs(value); });
  each(values.rows, [&](int at) { values(numbers(1, at), 0) = fabs(numbers(0, at)) * factor; });
  each(left.rows, left.columns, [&](int row, int at) { left(row, at < values.rows ? numbers(1, at) : at) = left_basis(row, at); });
  each(right.rows, right.columns, [&](int at, int column) {
    right(numbers(1, at), column) = numbers(0, at) < 0 ? -right_basis(column, at) : right_basis(column, at);
  });
}
