// AMD's matrix instructions: MFMA on CDNA 2 and later, and WMMA on RDNA 3.
//
// Both give a lane one column of the result. So the operands are exchanged, which gives it one row of the transposed
// result, as a softmax and an epilogue want.

// There are no asynchronous copies.
template <int BYTES>
INLINE void copy_async(void*, const void*);
INLINE void commit_copies() {}
template <int PENDING>
INLINE void wait_for_copies() {}

using Floats4 = float __attribute__((ext_vector_type(4)));
using Floats8 = float __attribute__((ext_vector_type(8)));
using Halves4 = _Float16 __attribute__((ext_vector_type(4)));
using Halves16 = _Float16 __attribute__((ext_vector_type(16)));
using Shorts4 = short __attribute__((ext_vector_type(4)));
using Shorts16 = short __attribute__((ext_vector_type(16)));

// COUNT consecutive terms of a line.
template <int COUNT, class Cell, int PITCH, bool DEEP>
INLINE Chunk<Cell, COUNT> read_terms(View<Cell, PITCH, DEEP> view, int line, int k) {
  if constexpr (DEEP) return load_shared<COUNT, PITCH>(view.address(line, k));
  Chunk<Cell, COUNT> terms;
  UNROLL for (int i = 0; i < COUNT; i++) terms.cell[i] = *view.address(line, k + i);
  return terms;
}

// Each quarter of the wave holds four terms of all 16 lines, and four columns of all 16 rows.
template <class Format_>
struct Mfma : UnitDefaults {
  using Format = Format_;
  using Cell = typename Format::Cell;
  using Sum = float;
  static constexpr int STEP = 16, ROWS = 1, COLUMNS = 4, RUN = 4, FIRST_PEER = 16, PEERS = 64;
  using Left = Chunk<Cell, 4>;
  using Right = Left;

  static INLINE int row(int) { return lane() % 16; }
  static INLINE int column(int c) { return lane() / 16 * 4 + c; }

  template <class V>
  static INLINE Left left(V view) {
    return read_terms<4>(view, row(0), column(0));
  }

  template <class V>
  static INLINE Right right(V view) {
    return left(view);
  }

  static INLINE Left left(const Sums<Mfma>& sums, int) {
    Left fragment;
    UNROLL for (int c = 0; c < 4; c++) fragment.cell[c] = Format::narrow(sums.cell[0][c]);
    return fragment;
  }

  template <class V>
  static INLINE Right right_of_sums(V view) {
    return left(view);
  }

  static INLINE void multiply(Sums<Mfma>& sums, const Left& a, const Right& b) {
    Floats4 c = __builtin_bit_cast(Floats4, sums);
    if constexpr (IS_SAME<Format, Half>) {
      c = __builtin_amdgcn_mfma_f32_16x16x16f16(__builtin_bit_cast(Halves4, b), __builtin_bit_cast(Halves4, a), c, 0, 0, 0);
    } else if constexpr (IS_SAME<Format, Bfloat>) {
      c = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(__builtin_bit_cast(Shorts4, b), __builtin_bit_cast(Shorts4, a), c, 0, 0, 0);
    } else {
      // This instruction takes one term from each quarter.
      UNROLL for (int i = 0; i < 4; i++) c = __builtin_amdgcn_mfma_f32_16x16x4f32(b.cell[i], a.cell[i], c, 0, 0, 0);
    }
    sums = __builtin_bit_cast(Sums<Mfma>, c);
  }
};

// Each half of the wave holds all terms of all 16 lines, and every other column of all 16 rows.
template <class Format_>
struct Wmma {
  using Format = Format_;
  using Cell = u16;
  using Sum = float;
  static constexpr int STEP = 16, ROWS = 1, COLUMNS = 8, RUN = 1, FIRST_PEER = 16, PEERS = 32;
  using Left = Chunk<Cell, 16>;
  using Right = Left;

  // A fragment takes eight registers, so the compiler must not load many of them ahead.
  static constexpr int UNROLLED = 1;
  static INLINE void end_column() { __builtin_amdgcn_sched_barrier(0); }

  static INLINE int row(int) { return lane() % 16; }
  static INLINE int column(int c) { return 2 * c + lane() / 16; }

  template <class V>
  static INLINE Left left(V view) {
    return read_terms<16>(view, row(0), 0);
  }

  template <class V>
  static INLINE Right right(V view) {
    return left(view);
  }

  static INLINE Left left(const Sums<Wmma>& sums, int) {
    Left fragment;
    UNROLL for (int c = 0; c < 8; c += 2) {
      const u32 own = Format::narrow(sums.cell[0][c]) | (u32)Format::narrow(sums.cell[0][c + 1]) << 16;
      const u32 other = shuffle(own, lane() ^ 16), even = lane() < 16 ? own : other, odd = lane() < 16 ? other : own;
      UNROLL for (int i = 0; i < 4; i++) fragment.cell[2 * c + i] = (i % 2 ? odd : even) >> i / 2 * 16;
    }
    return fragment;
  }

  template <class V>
  static INLINE Right right_of_sums(V view) {
    return left(view);
  }

  static INLINE void multiply(Sums<Wmma>& sums, const Left& a, const Right& b) {
    Floats8 c = __builtin_bit_cast(Floats8, sums);
    if constexpr (IS_SAME<Format, Half>) {
      c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(__builtin_bit_cast(Halves16, b), __builtin_bit_cast(Halves16, a), c);
    } else {
      c = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(__builtin_bit_cast(Shorts16, b), __builtin_bit_cast(Shorts16, a), c);
    }
    sums = __builtin_bit_cast(Sums<Wmma>, c);
  }
};
