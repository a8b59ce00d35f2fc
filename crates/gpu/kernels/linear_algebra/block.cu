// Block-wide helpers for the factorizations. One thread block works on each matrix, in global memory.
//
// Control flow is uniform across the block. Memory changes only within `each` and `once`, which have a barrier on both
// sides. Scalars are computed in double precision, whatever the element type.

using Wide = Complex<double>;

// The largest block size. Every block size is a power of two.
constexpr int MAX_BLOCK_THREADS = 256;

template <class Number>
struct Traits {
  static constexpr bool IS_COMPLEX = false;
  static constexpr double EPSILON = sizeof(Number) == 4 ? 0x1p-23 : 0x1p-52;
  // The least normal number.
  static constexpr double LEAST = sizeof(Number) == 4 ? 0x1p-126 : 0x1p-1022;
  // Numbers between this and its reciprocal can be multiplied without losing anything that matters.
  static constexpr double MODERATE = sizeof(Number) == 4 ? 1e-10 : 1e-100;
  using Real = Number;
};

template <class Part>
struct Traits<Complex<Part>> : Traits<Part> {
  static constexpr bool IS_COMPLEX = true;
};

template <class Real>
INLINE Complex<Real> operator-(Complex<Real> a, Complex<Real> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class Real>
INLINE Complex<Real> operator*(Complex<Real> a, Complex<Real> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class Real>
INLINE Complex<Real> operator*(Complex<Real> a, Real b) {
  return {a.re * b, a.im * b};
}

template <class Real>
INLINE Wide wide(Real a) {
  return {a, 0};
}

template <class Real>
INLINE Wide wide(Complex<Real> a) {
  return {a.re, a.im};
}

// A real type drops the imaginary part.
template <class Number>
INLINE Number narrow(Wide a) {
  using Real = typename Traits<Number>::Real;
  Number number;
  assign(number, (Real)a.re, (Real)a.im);
  return number;
}

template <class Number>
INLINE Number narrow(double a) {
  return narrow<Number>(Wide{a, 0});
}

// The sum of the absolute values of the parts.
template <class Number>
INLINE double size(Number a) {
  return Traits<Number>::IS_COMPLEX ? fabs(wide(a).re) + fabs(wide(a).im) : fabs(wide(a).re);
}

INLINE double square(Wide a) { return a.re * a.re + a.im * a.im; }
INLINE double not_a_number() { return real(0x7FF8000000000000ull); }
INLINE double infinity() { return real(0x7FF0000000000000ull); }

// A normal power of two, as near to `1 / size` as those come.
INLINE double power_of_two(double size) {
  const u64 exponent = bits(size) >> 52;
  return real(2046 - (exponent < 1 ? 1 : exponent > 2045 ? 2045 : exponent) << 52);
}

struct Givens {
  double cosine, sine, length;
};

// The Givens rotation that takes `(x, y)` to `(length, 0)`.
INLINE Givens givens(double x, double y) {
  const double scale = power_of_two(fabs(x) + fabs(y)), length = sqrt(square(Wide{x, y} * scale));
  return length == 0 ? Givens{1, 0, 0} : Givens{x * scale / length, y * scale / length, length / scale};
}

template <class Value>
INLINE void exchange(Value& first, Value& second) {
  const Value kept = first;
  first = second;
  second = kept;
}

template <class Number>
struct Matrix {
  Number* start;
  int rows, columns;
  i64 row_stride, column_stride;

  INLINE Number& operator()(int row, int column) const { return start[row * row_stride + column * column_stride]; }
  INLINE Matrix transposed() const { return {start, columns, rows, column_stride, row_stride}; }
  // The trailing submatrix that starts at this entry.
  INLINE Matrix from(int row, int column) const {
    return {start + row * row_stride + column * column_stride, rows - row, columns - column, row_stride, column_stride};
  }
};

// One of a batch of row-major matrices.
template <class Number>
INLINE Matrix<Number> nth(Number* batch, i64 position, int rows, int columns) {
  return {batch + position * rows * columns, rows, columns, columns, 1};
}

template <class Body>
INLINE void each(int count, Body body) {
  __syncthreads();
#pragma unroll 1
  for (unsigned item = threadIdx.x; item < count; item += blockDim.x) body((int)item);
  __syncthreads();
}

// Neighbouring threads take neighbouring columns.
template <class Body>
INLINE void each(int rows, int columns, Body body) {
  const unsigned width = columns < blockDim.x ? (columns > 0 ? columns : 1) : blockDim.x, groups = blockDim.x / width;
  __syncthreads();
#pragma unroll 1
  for (unsigned row = threadIdx.x / width; row < rows && threadIdx.x < groups * width; row += groups) {
#pragma unroll 1
    for (unsigned column = threadIdx.x % width; column < columns; column += width) body((int)row, (int)column);
  }
  __syncthreads();
}

template <class Body>
INLINE void once(Body body) {
  each(1, [&](int) { body(); });
}

template <class Number, class EntryAt>
INLINE void fill(Matrix<Number> a, EntryAt entry) {
  each(a.rows, a.columns, [&](int row, int column) { a(row, column) = entry(row, column); });
}

template <class Number>
INLINE void fill_identity(Matrix<Number> a) {
  fill(a, [](int row, int column) { return narrow<Number>(row == column ? 1.0 : 0.0); });
}

template <class Number>
INLINE void fill_with_nan(Matrix<Number> a) {
  fill(a, [](int, int) { return narrow<Number>(Wide{not_a_number(), not_a_number()}); });
}

template <class Number>
INLINE void exchange_rows(Matrix<Number> a, int first, int second) {
  each(a.columns, [&](int column) { exchange(a(first, column), a(second, column)); });
}

// Shared memory with one cell for each thread.
INLINE Wide* block_scratch() {
  __shared__ Wide cells[MAX_BLOCK_THREADS];
  return cells;
}

// Combines one value from each thread, always in the same order.
template <class Combine>
INLINE Wide gather(Wide own, Combine combine) {
  __syncthreads();
  block_scratch()[threadIdx.x] = own;
#pragma unroll 1
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) {
      block_scratch()[threadIdx.x] = combine(block_scratch()[threadIdx.x], block_scratch()[threadIdx.x + half]);
    }
  }
  __syncthreads();
  return block_scratch()[0];
}

template <class Term>
INLINE Wide sum(int count, Term term) {
  Wide own = {0, 0};
#pragma unroll 1
  for (unsigned item = threadIdx.x; item < count; item += blockDim.x) own = own + wide(term((int)item));
  return gather(own, [](Wide left, Wide right) { return left + right; });
}

struct Greatest {
  double value;
  int at;
};

// The maximum of some non-negative numbers, and its first position. NaN counts as infinity, and no numbers give 0.
template <class Term>
INLINE Greatest greatest(int count, Term term) {
  Wide own = {0, 0};
#pragma unroll 1
  for (unsigned item = threadIdx.x; item < count; item += blockDim.x) {
    const double value = fmin((double)term((int)item), infinity());
    if (value > own.re) own = {value, (double)item};
  }
  own = gather(own, [](Wide left, Wide right) {
    return right.re > left.re || (right.re == left.re && right.im < left.im) ? right : left;
  });
  return {own.re, (int)own.im};
}

// Scales a matrix so that products of its entries stay in range. Returns the factor that undoes the scaling, or 0 if an
// entry is not finite.
template <class Number>
INLINE double moderate(Matrix<Number> a) {
  constexpr double MODERATE = Traits<Number>::MODERATE;
  const double top = greatest(a.columns, [&](int column) {
    double found = 0;
    for (int row = 0; row < a.rows; row++) found = fmax(found, fmin(size(wide(a(row, column)) / 2.0), infinity()));
    return found;
  }).value;
  if (top == infinity()) return 0;
  const double scale = top * MODERATE > 1 ? power_of_two(top * MODERATE) : top * top < MODERATE ? power_of_two(top) : 1;
  fill(a, [&](int row, int column) { return narrow<Number>(wide(a(row, column)) * scale); });
  return 1 / scale;
}
