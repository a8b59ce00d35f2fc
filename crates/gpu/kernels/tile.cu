// The tile template that products, convolutions and attention share: operands on their way through shared memory, the
// pipeline that overlaps that with arithmetic, and a wave's products.

extern __shared__ Pack<u32, 4> shared_memory[];

template <class Cell>
INLINE Cell* shared_cells(int bytes) {
  return (Cell*)((char*)shared_memory + bytes);
}

// Shares out a tile of OUTER by INNER cells among the threads, in chunks of WIDTH. Adjacent threads take 128 adjacent bytes,
// which is one word from each bank of shared memory. If rows are shorter, they take rows that the padding has moved to
// different banks.
template <int THREADS, int OUTER, int INNER, int PITCH, int WIDTH, int CELL_BYTES>
struct Chunks {
  // The cells of a row that adjacent threads take, and how many such pieces fill the banks.
  static constexpr int LINE = 128 / CELL_BYTES, PIECE = (INNER | LINE) & -(INNER | LINE), PIECES = LINE / PIECE;
  static constexpr int TOGETHER = PIECE / WIDTH, APART = PIECE > PITCH - INNER ? PIECE / (PITCH - INNER) : 1;
  static constexpr int COUNT = OUTER * (INNER / WIDTH), EACH = (COUNT + THREADS - 1) / THREADS;

  // Calls `visit(outer, inner)` for this thread's chunk `i`, if it has one.
  template <class Visit>
  static INLINE void at(int i, Visit visit) {
    const u32 chunk = i * THREADS + threadIdx.x, row = chunk / TOGETHER % OUTER, within = row % (PIECES * APART);
    if (COUNT % THREADS == 0 || chunk < COUNT) {
      visit(row - within + within % PIECES * APART + within / PIECES,
            (chunk / (TOGETHER * OUTER) * TOGETHER + chunk % TOGETHER) * WIDTH);
    }
  }
};

enum class Route {
  // Straight to shared memory, in the background.
  Asynchronous,
  // Into registers, where it waits until its stage is free.
  Registers,
  // Through registers at once. That is for chunks too small to be worth keeping.
  Immediate,
};

// One operand's tiles: OUTER rows of INNER cells and some padding, in each stage. They start OFFSET bytes into shared
// memory, and STAGE_BYTES apart.
template <class Cell, int THREADS, int OUTER, int INNER, int PITCH, int WIDTH, Route ROUTE, int OFFSET, int STAGE_BYTES>
struct Operand {
  using Shares = Chunks<THREADS, OUTER, INNER, PITCH, WIDTH, sizeof(Cell)>;
  Chunk<Cell, WIDTH> held[ROUTE == Route::Registers ? Shares::EACH : 1];

  static INLINE Cell* cells(int stage) { return shared_cells<Cell>(OFFSET + stage * STAGE_BYTES); }

  template <bool DEEP>
  static INLINE View<Cell, PITCH, DEEP> view(int stage) {
    return {cells(stage)};
  }

  static INLINE Chunk<Cell, WIDTH> read(const Cell* from) {
    Chunk<Cell, WIDTH> chunk = {};
    if (from) chunk = *(const Chunk<Cell, WIDTH>*)from;
    return chunk;
  }

  static INLINE Chunk<Cell, WIDTH> read(const Chunk<Cell, WIDTH>& computed) { return computed; }

  // Starts to fill a stage. `source(outer, inner)` gives a chunk, or its address, or null for zeros.
  template <class Source>
  INLINE void fetch(int stage, Source source) {
#pragma unroll(ROUTE == Route::Immediate ? 4 : Shares::EACH)
    for (int i = 0; i < Shares::EACH; i++) {
      Shares::at(i, [&](int outer, int inner) {
        Cell* const to = cells(stage) + outer * PITCH + inner;
        if constexpr (ROUTE == Route::Asynchronous) {
          copy_async<WIDTH * sizeof(Cell)>(to, source(outer, inner));
        } else if constexpr (ROUTE == Route::Registers) {
          held[i] = read(source(outer, inner));
        } else {
          store_shared<PITCH>(to, read(source(outer, inner)));
        }
      });
    }
  }

  INLINE void put(int stage) {
    if constexpr (ROUTE == Route::Registers) {
      UNROLL for (int i = 0; i < Shares::EACH; i++) {
        Shares::at(i, [&](int outer, int inner) { store_shared<PITCH>(cells(stage) + outer * PITCH + inner, held[i]); });
      }
    }
  }
};

// Calls `use(step, stage)` for each step from `first` to `end` that `is_wanted`, while later steps' operands are fetched.
// With one stage, all operands must take the route through registers. Ends with shared memory free for other uses.
template <int STAGES, class Index, class IsWanted, class Fetch, class Put, class Use>
INLINE void pipeline(Index first, Index end, IsWanted is_wanted, Fetch fetch, Put put, Use use) {
  constexpr int AHEAD = STAGES > 1 ? STAGES - 1 : 1;
  // The steps that are being fetched, earliest first. At the start there are none.
  Index queued[AHEAD], next = first;
  UNROLL for (int i = 0; i < AHEAD; i++) queued[i] = -1;
#pragma unroll 1
  for (int stage = 0; queued[0] < end; stage = stage + 1 < STAGES ? stage + 1 : 0) {
    while (next < end && !is_wanted(next)) next++;
    wait_for_copies<AHEAD - 1>();
    __syncthreads();
    if (next < end) fetch(next, stage);
    commit_copies();
    if (queued[0] >= 0) use(queued[0], stage + 1 < STAGES ? stage + 1 : 0);
    if constexpr (STAGES == 1) __syncthreads();
    if (next < end) put(stage);
    UNROLL for (int i = 0; i + 1 < AHEAD; i++) queued[i] = queued[i + 1];
    queued[AHEAD - 1] = next++;
  }
  wait_for_copies<0>();
  __syncthreads();
}

// Adds the product of DEPTH terms to a wave's sums. The views start at its first row and its first column.
template <int DEPTH, class Unit, int DOWN, int ACROSS, class Left, class Right>
INLINE void multiply_tiles(Sums<Unit> (&sums)[DOWN][ACROSS], Left left, Right right) {
#pragma unroll(Unit::UNROLLED)
  for (int k = 0; k < DEPTH; k += Unit::STEP) {
    typename Unit::Left a[DOWN];
    UNROLL for (int i = 0; i < DOWN; i++) a[i] = Unit::left(left.from(16 * i, k));
    UNROLL for (int j = 0; j < ACROSS; j++) {
      const auto b = Unit::right(right.from(16 * j, k));
      UNROLL for (int i = 0; i < DOWN; i++) Unit::multiply(sums[i][j], a[i], b);
      Unit::end_column();
    }
  }
}

// The same, where the left operand is an earlier result that has stayed in registers.
template <class Unit, int DOWN, int ACROSS, int INNER, class Right>
INLINE void multiply_sums(Sums<Unit> (&sums)[DOWN][ACROSS], const Sums<Unit> (&left)[DOWN][INNER], Right right) {
  UNROLL for (int k = 0; k < 16 * INNER; k += Unit::STEP) {
    typename Unit::Left a[DOWN];
    UNROLL for (int i = 0; i < DOWN; i++) a[i] = Unit::left(left[i][k / 16], k % 16);
    UNROLL for (int j = 0; j < ACROSS; j++) {
      const auto b = Unit::right_of_sums(right.from(16 * j, k));
      UNROLL for (int i = 0; i < DOWN; i++) Unit::multiply(sums[i][j], a[i], b);
      Unit::end_column();
    }
  }
}
