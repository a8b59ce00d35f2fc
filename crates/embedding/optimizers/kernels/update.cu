// Sparse optimizers. Lookups are sorted by row, and the thread group at the start of a row's run updates that row.

enum UpdateRule { RULE_SGD, RULE_ADAGRAD, RULE_ROWWISE_ADAGRAD, RULE_ADAM };

struct Optimizer {
  UpdateRule rule;
  float epsilon, l2_decay, decoupled_decay, max_norm;
  // For each of Adam's betas: beta, 1 - beta and log(beta).
  float kept[2], taken[2], logarithms[2];
  bool rounds_stochastically;
};

// The finalizer of MurmurHash3.
INLINE u32 mix_bits(u32 word) {
  word = (word ^ word >> 16) * 0x85EBCA6Bu;
  word = (word ^ word >> 13) * 0xC2B2AE35u;
  return word ^ word >> 16;
}

// A hot row would keep one thread group busy long after the others finish. So each aligned chunk of `CHUNK_LOOKUPS`
// lookups that lies within one run is summed beforehand, by its own group. The order of summation is deterministic.
template <class R, u32 CHUNK_LOOKUPS, u32 WIDEST>
struct Runs {
  using Numbers = typename R::Numbers;

  u32 count;
  const u32* keys;
  const u32* origins;
  const Contribution* contributions;
  const float* gradient;
  float* partial_sums;
  const Table* tables;
  u32 table_count, skipped_key;

  INLINE Table table_of(u32 key) const {
    return tables[last_at_most(table_count, key, [&](u32 table) { return tables[table].first_key; })];
  }

  INLINE void add_lookup(Numbers& sum, u32 place, u32 column) const {
    const Contribution& contribution = contributions[origins[place]];
    R::add(sum, contribution.scale, *(const Numbers*)(gradient + contribution.offset + column));
  }

  INLINE Numbers& partial_sum(u32 chunk, u32 column) const {
    return *(Numbers*)(partial_sums + (u64)chunk * WIDEST + column);
  }

  INLINE void sum_chunks() const {
    R::each(count / CHUNK_LOOKUPS, [&](u32 chunk) {
      if (chunk >= count / CHUNK_LOOKUPS) return;
      const u32 first = chunk * CHUNK_LOOKUPS, key = keys[first];
      if (key == skipped_key || keys[first + CHUNK_LOOKUPS - 1] != key) return;
      const u32 width = table_of(key).width;
      for (u32 column = R::first_column(); column < width; column += R::STRIDE) {
        Numbers sum = {};
#pragma unroll 4
        for (u32 place = first; place < first + CHUNK_LOOKUPS; ++place) add_lookup(sum, place, column);
        partial_sum(chunk, column) = sum;
      }
    });
  }

  INLINE Numbers sum_run(u32 place, u32 key, u32 column) const {
    Numbers sum = {};
    do {
      if (place % CHUNK_LOOKUPS == 0 && place + CHUNK_LOOKUPS <= count && keys[place + CHUNK_LOOKUPS - 1] == key) {
        R::add(sum, 1.0f, partial_sum(place / CHUNK_LOOKUPS, column));
        place += CHUNK_LOOKUPS;
      } else {
        add_lookup(sum, place++, column);
      }
    } while (place < count && keys[place] == key);
    return sum;
  }

  INLINE void update(const Optimizer optimizer, float learning_rate, i32 step) const {
    R::each(count, [&](u32 place) {
      const u32 key = place < count ? keys[place] : skipped_key;
      const bool is_head = key != skipped_key && (place == 0 || keys[place - 1] != key);
      Table table = {};
      if (is_head) table = table_of(key);
      update_row(optimizer, learning_rate, step, table, place, key);
    });
  }

  // An idle group gets a table of width 0, so that it only takes part in the shuffles.
  INLINE void update_row(const Optimizer& optimizer, float learning_rate, i32 step, Table table, u32 place,
                         u32 key) const {
    const u32 number = key - table.first_key;
    u8* const row = table.row(number);
    const auto read = [&](u32 column, Numbers& values, Numbers& slope) {
      values = R::load(row, table.format, column);
      slope = sum_run(place, key, column);
      if (optimizer.l2_decay != 0) R::add(slope, optimizer.l2_decay, values);
    };
    // There are up to three passes. A row's first columns stay in registers, and any others are read again.
    constexpr u32 PACKS = (WIDEST + R::STRIDE - 1) / R::STRIDE, HELD = PACKS < 4 ? PACKS : 4;
    Numbers held_values[HELD], held_slopes[HELD];
#pragma unroll
    for (u32 pack = 0; pack < HELD; ++pack) {
      const u32 column = R::first_column() + pack * R::STRIDE;
      if (column < table.width) read(column, held_values[pack], held_slopes[pack]);
    }
    const auto each_pack = [&](auto body) {
#pragma unroll
      for (u32 pack = 0; pack < HELD; ++pack) {
        const u32 column = R::first_column() + pack * R::STRIDE;
        if (column < table.width) body(column, held_values[pack], held_slopes[pack]);
      }
      if (HELD == PACKS) return;
      for (u32 column = R::first_column() + HELD * R::STRIDE; column < table.width; column += R::STRIDE) {
        Numbers values, slope;
        read(column, values, slope);
        body(column, values, slope);
      }
    };

    float rate = learning_rate;
    if (optimizer.rule == RULE_ROWWISE_ADAGRAD) {
      float squares = 0;
      each_pack([&](u32, const Numbers&, const Numbers& slope) { squares = R::dot(slope, slope, squares); });
      squares = R::sum(squares);
      if (table.width > 0 && R::first_column() == 0) squares = table.moments[0][number] += squares / table.width;
      rate /= sqrtf(shuffle(squares, threadIdx.x / R::GROUP_THREADS * R::GROUP_THREADS)) + optimizer.epsilon;
    }
    float corrections[2] = {};
    if (optimizer.rule == RULE_ADAM) {
#pragma unroll
      for (u32 it = 0; it < 2; ++it) corrections[it] = -1.0f / expm1f(max(step, 1) * optimizer.logarithms[it]);
    }
    const auto stepped = [&](u32 column, Numbers values, const Numbers& slope, bool commits) {
      const u64 offset = (u64)number * table.width + column;
      const auto moment = [&](u32 which) { return (Numbers*)(table.moments[which] + offset); };
      const bool has_first = optimizer.rule == RULE_ADAGRAD || optimizer.rule == RULE_ADAM;
      Numbers first = {}, second = {};
      if (has_first) first = *moment(0);
      if (optimizer.rule == RULE_ADAM) second = *moment(1);
#pragma unroll
      for (u32 it = 0; it < R::PACK; ++it) {
        float direction = slope.cell[it];
        if (optimizer.rule == RULE_ADAGRAD) {
          first.cell[it] += direction * direction;
          direction /= sqrtf(first.cell[it]) + optimizer.epsilon;
        } else if (optimizer.rule == RULE_ADAM) {
          first.cell[it] = optimizer.kept[0] * first.cell[it] + optimizer.taken[0] * direction;
          second.cell[it] = optimizer.kept[1] * second.cell[it] + optimizer.taken[1] * direction * direction;
          direction = first.cell[it] * corrections[0] / (sqrtf(second.cell[it] * corrections[1]) + optimizer.epsilon);
        }
        values.cell[it] = (1 - learning_rate * optimizer.decoupled_decay) * values.cell[it] - rate * direction;
      }
      if (commits && has_first) *moment(0) = first;
      if (commits && optimizer.rule == RULE_ADAM) *moment(1) = second;
      return values;
    };

    float factor = 1;
    if (optimizer.max_norm > 0) {
      float squares = 0;
      each_pack([&](u32 column, const Numbers& values, const Numbers& slope) {
        const Numbers next = stepped(column, values, slope, false);
        squares = R::dot(next, next, squares);
      });
      const float norm = sqrtf(R::sum(squares));
      if (norm > optimizer.max_norm) factor = optimizer.max_norm / norm;
    }
    const bool dithers = optimizer.rounds_stochastically && !R::is(table.format, TABLE_F32);
    const u32 seed = mix_bits(mix_bits(step) ^ key), lost = R::is(table.format, TABLE_F16) ? 0x1FFF : 0xFFFF;
    each_pack([&](u32 column, const Numbers& values, const Numbers& slope) {
      Numbers next = stepped(column, values, slope, true);
#pragma unroll
      for (u32 it = 0; it < R::PACK; ++it) {
        const u32 word = bits(next.cell[it] * factor);
        const bool is_finite = (word & 0x7F800000) != 0x7F800000;
        next.cell[it] = real(dithers && is_finite ? (word + (mix_bits(seed + column + it) & lost)) & ~lost : word);
      }
      R::store(row, table.format, column, next);
    });
  }
};
