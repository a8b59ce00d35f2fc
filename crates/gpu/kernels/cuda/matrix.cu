// NVIDIA's tensor cores and asynchronous copies, from sm_80 on.

#if __CUDA_ARCH__ >= 800

INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts a copy to shared memory. With `from` null, it writes zeros.
template <int BYTES>
INLINE void copy_async(void* to, const void* from) {
  const u32 address = shared_address(to), length = from ? BYTES : 0;
  if constexpr (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(length) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(from), "r"(length), "n"(BYTES)
                 : "memory");
  }
}

// Closes a group of this thread's copies.
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the last PENDING groups are unfinished.
template <int PENDING>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// An `mma` gives 16 rows by 8 columns, so each `multiply` takes two. Word `h + 2 * q` of a fragment belongs to half `h` of
// the lines and half `q` of the terms.
struct MmaLayout : UnitDefaults {
  using Sum = float;
  static constexpr int ROWS = 2, COLUMNS = 4, RUN = 2, FIRST_PEER = 1, PEERS = 4;
  struct Fragment {
    u32 word[4];
  };
  using Left = Fragment;
  using Right = Fragment;

  static INLINE int row(int r) { return lane() / 4 + 8 * r; }
  static INLINE int column(int c) { return c / 2 * 8 + lane() % 4 * 2 + c % 2; }
};

#define MMA(SHAPE, TYPE)                                                                                            \
  UNROLL for (int h = 0; h < 2; h++) {                                                                              \
    asm volatile("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE                                            \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                             \
                 : "+f"(sums.cell[0][2 * h]), "+f"(sums.cell[0][2 * h + 1]), "+f"(sums.cell[1][2 * h]),             \
                   "+f"(sums.cell[1][2 * h + 1])                                                                    \
                 : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b.word[h]), "r"(b.word[h + 2])); \
  }

// Operands of 16 bits.
template <class Format_>
struct Mma : MmaLayout {
  using Format = Format_;
  using Cell = u16;
  static constexpr int STEP = 16;

  // Each group of eight lanes names the rows of one 8 by 8 block, as it is stored.
  template <class V>
  static INLINE Fragment left(V view) {
    Fragment it;
    if constexpr (V::IS_DEEP) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(it.word[0]), "=r"(it.word[1]), "=r"(it.word[2]), "=r"(it.word[3])
                   : "r"(shared_address(view.address(lane() % 16, lane() / 16 * 8)))
                   : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(it.word[0]), "=r"(it.word[1]), "=r"(it.word[2]), "=r"(it.word[3])
                   : "r"(shared_address(view.address(lane() & 8, lane() / 16 * 8 + lane() % 8)))
                   : "memory");
    }
    return it;
  }

  template <class V>
  static INLINE Fragment right(V view) {
    return left(view);
  }

  // A lane already holds the cells that it needs.
  static INLINE Fragment left(const Sums<Mma>& sums, int) {
    Fragment it;
    UNROLL for (int w = 0; w < 4; w++) {
      const float low = sums.cell[w % 2][w / 2 * 2], high = sums.cell[w % 2][w / 2 * 2 + 1];
      if constexpr (IS_SAME<Format, Half>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(it.word[w]) : "f"(high), "f"(low));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(it.word[w]) : "f"(high), "f"(low));
      }
    }
    return it;
  }

  template <class V>
  static INLINE Fragment right_of_sums(V view) {
    return left(view);
  }

  static INLINE void multiply(Sums<Mma>& sums, const Fragment& a, const Fragment& b) {
    if constexpr (IS_SAME<Format, Half>) {
      MMA("m16n8k16", "f16")
    } else {
      MMA("m16n8k16", "bf16")
    }
  }
};

// Operands of 32 bits, rounded to TF32.
struct MmaTf32 : MmaLayout {
  using Format = Plain<float>;
  using Cell = float;
  static constexpr int STEP = 8;

  static INLINE u32 rounded(float number) {
    u32 word;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(number));
    return word;
  }

  template <class V>
  static INLINE Fragment left(V view) {
    Fragment it;
    UNROLL for (int w = 0; w < 4; w++) it.word[w] = rounded(*view.address(row(w % 2), lane() % 4 + w / 2 * 4));
    return it;
  }

  template <class V>
  static INLINE Fragment right(V view) {
    return left(view);
  }

  // A lane's sums are adjacent terms, where the instruction expects terms four apart. Any order of the terms will do, so
  // `right_of_sums` takes them in the same one.
  static INLINE Fragment left(const Sums<MmaTf32>& sums, int k) {
    Fragment it;
    UNROLL for (int w = 0; w < 4; w++) it.word[w] = rounded(sums.cell[w % 2][k / 4 + w / 2]);
    return it;
  }

  template <class V>
  static INLINE Fragment right_of_sums(V view) {
    Fragment it;
    UNROLL for (int w = 0; w < 4; w++) it.word[w] = rounded(*view.address(row(w % 2), lane() % 4 * 2 + w / 2));
    return it;
  }

  static INLINE void multiply(Sums<MmaTf32>& sums, const Fragment& a, const Fragment& b) { MMA("m16n8k8", "tf32") }
};

#undef MMA

#else

template <int BYTES>
INLINE void copy_async(void*, const void*);
INLINE void commit_copies() {}
template <int PENDING>
INLINE void wait_for_copies() {}

#endif
