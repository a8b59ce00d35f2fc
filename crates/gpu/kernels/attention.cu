// Passes over attention's scores. Each wave owns some rows of a tile, so its scores and weights never leave its registers.

constexpr float LOG2_E = 1.44269504f;
// A greatest score starts finite, so that scores of -infinity have weights of 0 and not NaN.
constexpr float LOWEST = -3.40282347e38f;
// The exponential of less than this is zero.
constexpr float UNDERFLOW = -105.0f;
// A tile whose scores are all below this is taken to be masked, until the other tiles show whether it matters.
constexpr float MASKED = -1000.0f;

INLINE float exponential(float x) { return exp2f(x * LOG2_E); }
INLINE float minus_infinity() { return real(0xFF800000u); }
INLINE float not_a_number() { return real(0x7FC00000u); }

// The state of a row's softmax. `total` is the sum of `exp(score - greatest)`.
struct Softmax {
  float greatest, total;

  // What the program gives. If every score is -infinity, its exponentials are NaN.
  INLINE Softmax result() const {
    if (total == 0) return {minus_infinity(), not_a_number()};
    return {total != total && greatest != -minus_infinity() ? total : greatest, total};
  }
};

// The tiles of a block of rows. Each of its waves holds DOWN by ACROSS sums of each of PRODUCTS products.
//
// These functions reach the operands:
//   fetch(step, stage), put(stage)     as for `pipeline`
//   multiply(products, stage)          adds up the products
//   bound(step)                        an upper bound of the tile's exponents, or NaN
// A step is a tile along the columns, at one position along the other summed axes.
template <class Unit, int DOWN, int ACROSS, int PRODUCTS, int STAGES, class Index>
struct Attention {
  using Tile = Sums<Unit>[DOWN][ACROSS];
  template <class Value>
  using ByRow = Value[DOWN][Unit::ROWS];

  Index first_row, rows, columns, first_step, end_step;

  static INLINE int wave_row() { return threadIdx.x / WAVE * DOWN * 16; }
  INLINE Index row(int i, int r) const { return first_row + wave_row() + 16 * i + Unit::row(r); }
  INLINE Index tiles() const { return (columns + 16 * ACROSS - 1) / (16 * ACROSS); }

  template <class Visit>
  static INLINE void each_row(Visit visit) {
    UNROLL for (int i = 0; i < DOWN; i++) {
      UNROLL for (int r = 0; r < Unit::ROWS; r++) visit(i, r);
    }
  }

  // Visits this lane's cells in one row of some sums.
  template <int COUNT, class Visit>
  static INLINE void each_cell(Sums<Unit> (&sums)[COUNT], int r, Visit visit) {
    UNROLL for (int j = 0; j < COUNT; j++) {
      UNROLL for (int c = 0; c < Unit::COLUMNS; c++) visit(sums[j].cell[r][c]);
    }
  }

  // Combines a value across the lanes that share a row.
  template <class Combine>
  static INLINE float across_row(float value, Combine combine) {
    UNROLL for (int bit = Unit::FIRST_PEER; bit < Unit::PEERS; bit *= 2) value = combine(value, shuffle(value, lane() ^ bit));
    return value;
  }

  static INLINE float row_sum(float value) {
    return across_row(value, [](float a, float b) { return a + b; });
  }

  // Sets each of `results` by `compute(products, outer, row, column, values)`, or to `padding` past the last column.
  template <int COUNT, class Compute>
  INLINE void evaluate(Tile (&results)[COUNT], const Tile (&products)[PRODUCTS], Index step, float padding,
                       Compute compute) const {
    const Index outer = step / tiles(), first_column = step % tiles() * (16 * ACROSS);
    each_row([&](int i, int r) {
      UNROLL for (int j = 0; j < ACROSS; j++) {
        UNROLL for (int c = 0; c < Unit::COLUMNS; c++) {
          const Index column = first_column + 16 * j + Unit::column(c);
          const bool is_inside = columns % (16 * ACROSS) == 0 || column < columns;
          float inputs[PRODUCTS], values[COUNT];
          UNROLL for (int p = 0; p < PRODUCTS; p++) inputs[p] = products[p][i][j].cell[r][c];
          compute(inputs, outer, row(i, r) < rows ? row(i, r) : rows - 1, is_inside ? column : columns - 1, values);
          UNROLL for (int w = 0; w < COUNT; w++) results[w][i][j].cell[r][c] = is_inside ? values[w] : padding;
        }
      }
    });
  }

  // Adds up COUNT kinds of weights in `totals`, and gives each tile of them to `mix(weights, stage)`.
  template <int COUNT, class Fetch, class Put, class Multiply, class Bound, class Weigh, class Mix>
  INLINE void sum(ByRow<float> (&totals)[COUNT], Fetch fetch, Put put, Multiply multiply, Bound bound, Weigh weigh,
                  Mix mix) const {
    const auto is_wanted = [&](Index step) { return !(bound(step) < UNDERFLOW); };
    pipeline<STAGES>(first_step, end_step, is_wanted, fetch, put, [&](Index step, int stage) {
      Tile products[PRODUCTS] = {}, weights[COUNT];
      multiply(products, stage);
      evaluate(weights, products, step, 0.0f, weigh);
      UNROLL for (int w = 0; w < COUNT; w++) {
        each_row([&](int i, int r) { each_cell(weights[w][i], r, [&](float weight) { totals[w][i][r] += weight; }); });
      }
      mix(weights, stage);
    });
  }

  // The online softmax of the scores, and its product with the values, which `mix(weights, stage)` adds to `mixture`.
  //
  // Round 0 takes the tiles that are not masked. Round 1 takes the others, unless their weights would all be zero. The
  // mixture is divided by its total last, which differs from the program if values are infinite or huge. So if it is not
  // finite, round 2 computes it again from the final weights.
  //
  // A row with no weights is NaN, unless these are only some of its keys.
  template <bool IS_PART, int FEATURES, class Fetch, class Put, class Multiply, class Bound, class Score, class Mix>
  INLINE void softmax(ByRow<Softmax>& state, Sums<Unit> (&mixture)[DOWN][FEATURES], Fetch fetch, Put put,
                      Multiply multiply, Bound bound, Score score, Mix mix) const {
    // The base-2 logarithm of the factor for each weight.
    ByRow<float> scale = {};
    float masked_bound = minus_infinity();
    each_row([&](int i, int r) { state[i][r] = {LOWEST, 0}; });
#pragma unroll 1
    for (int round = 0; round < 3; round++) {
      bool is_needed = round == 0;
      each_row([&](int i, int r) {
        Softmax& own = state[i][r];
        if (round == 1) is_needed |= row(i, r) < rows && !(masked_bound - own.greatest < UNDERFLOW);
        if (round != 2) return;
        own.total = row_sum(own.total);
        scale[i][r] = own.total > 0 ? -log2f(own.total) : 0;
        const float reciprocal = own.total > 0 ? 1 / own.total : 1;
        each_cell(mixture[i], r, [&](float& cell) {
          cell *= reciprocal;
          is_needed |= row(i, r) < rows && own.total > 0 && !(fabsf(cell) <= -LOWEST);
        });
      });
      if (!__syncthreads_or(is_needed)) continue;
      if (round == 2) each_row([&](int i, int r) { each_cell(mixture[i], r, [](float& cell) { cell = 0; }); });

      const auto is_wanted = [&](Index step) {
        const float most = bound(step);
        if (most < MASKED) masked_bound = fmaxf(masked_bound, most);
        return round == 2 || (most < MASKED) == (round == 1);
      };
      pipeline<STAGES>(first_step, end_step, is_wanted, fetch, put, [&](Index step, int stage) {
        Tile products[PRODUCTS] = {}, weights[1];
        multiply(products, stage);
        evaluate(weights, products, step, minus_infinity(), score);
        each_row([&](int i, int r) {
          Softmax& own = state[i][r];
          float greatest = own.greatest, total = 0;
          each_cell(weights[0][i], r, [&](float it) { greatest = fmaxf(greatest, it); });
          greatest = across_row(greatest, [](float a, float b) { return fmaxf(a, b); });
          each_cell(weights[0][i], r, [&](float& it) { total += it = exp2f(fmaf(it - greatest, LOG2_E, scale[i][r])); });
          const float decay = exponential(own.greatest - greatest);
          each_cell(mixture[i], r, [&](float& cell) { cell *= decay; });
          if (round != 2) own = {greatest, fmaf(own.total, decay, total)};
        });
        mix(weights, stage);
      });
    }
    each_row([&](int i, int r) {
      if (!IS_PART && state[i][r].total == 0) each_cell(mixture[i], r, [](float& cell) { cell = not_a_number(); });
    });
  }

  // Calls `store(row, feature, chunk)` for chunks of WIDTH sums, where WIDTH divides `Unit::RUN` and `features`.
  template <int WIDTH, int FEATURES, class Store>
  INLINE void store_sums(const Sums<Unit> (&sums)[DOWN][FEATURES], Index features, Store store) const {
    each_row([&](int i, int r) {
      UNROLL for (int j = 0; j < FEATURES; j++) {
        UNROLL for (int c = 0; c < Unit::COLUMNS; c += WIDTH) {
          Chunk<float, WIDTH> chunk;
          UNROLL for (int it = 0; it < WIDTH; it++) chunk.cell[it] = sums[i][j].cell[r][c + it];
          const Index feature = 16 * j + Unit::column(c);
          if (row(i, r) < rows && feature < features) store(row(i, r), feature, chunk);
        }
      }
    });
  }

  // Calls `store(row, value)` from one lane of each row. `value(i, r)` may use all of the lanes.
  template <class Value, class Store>
  INLINE void store_rows(Value value, Store store) const {
    each_row([&](int i, int r) {
      const auto own = value(i, r);
      if (Unit::column(0) == 0 && row(i, r) < rows) store(row(i, r), own);
    });
  }
};

// Joins the softmaxes of the parts of a row's keys, which lie `stride` apart.
template <class Index>
INLINE Softmax joined_softmax(const Softmax* first, Index parts, Index stride) {
  Softmax whole = {LOWEST, 0};
  for (Index part = 0; part < parts; part++) whole.greatest = fmaxf(whole.greatest, first[part * stride].greatest);
  for (Index part = 0; part < parts; part++) {
    whole.total += first[part * stride].total * exponential(first[part * stride].greatest - whole.greatest);
  }
  return whole;
}

// The share of the weights that falls to one part. It is NaN if no part has any.
INLINE float share_of(Softmax part, Softmax whole) {
  return part.total * exponential(part.greatest - whole.greatest) / whole.total;
}
