// Embedding lookups. One thread group pools each bag, and its threads divide the columns.

// Consecutive bags of one feature, whose outputs are evenly spaced.
struct Segment {
  u32 first_bag, table;
  u64 offset, stride;
};

// The lookups of one row of the output, their table, where that row is, and what their sum is multiplied by.
struct Bag {
  u32 first, end, table;
  u64 offset;
  float share;
};

enum Pooling { POOL_SUM, POOL_MEAN, POOL_NONE };

struct OutputLayout {
  Batch batch;
  const Segment* segments;
  u32 segment_count;
  Pooling pooling;
  // The width of every feature, if there is no pooling.
  u32 width;

  // Without pooling, each lookup is a bag.
  INLINE Bag bag(u32 number) const {
    if (pooling == POOL_NONE) return {number, number + 1, batch.table_of(number), (u64)number * width, 1.0f};
    const auto first_bag = [&](u32 segment) { return segments[segment].first_bag; };
    const Segment& segment = segments[last_at_most(segment_count, number, first_bag)];
    const u32 first = batch.starts[number], end = batch.starts[number + 1];
    const float share = pooling == POOL_MEAN ? 1.0f / max(end - first, 1u) : 1.0f;
    return {first, end, segment.table, segment.offset + (number - segment.first_bag) * segment.stride, share};
  }

  // For a lookup that is in a bag.
  INLINE Bag bag_around(u32 position) const {
    return bag(pooling == POOL_NONE ? position : bag_of(batch.starts, batch.bags, position));
  }
};

template <class R, TableFormat OUTPUT, class Weight>
INLINE void pool_bags(u32 count, OutputLayout layout, const Table* tables, const u32* rows, bool is_refused,
                      Weight weight, u8* output) {
  using Numbers = typename R::Numbers;
  constexpr u32 TOGETHER = 4;
  R::each(count, [&](u32 number) {
    if (number >= count) return;
    const Bag bag = layout.bag(number);
    const Table table = tables[bag.table];
    const u32 end = is_refused ? bag.first : bag.end;
    for (u32 column = R::first_column(); column < table.width; column += R::STRIDE) {
      Numbers sum = {}, result = {};
      // Keep several row loads in flight to hide their latency.
      for (u32 first = bag.first; first < end; first += TOGETHER) {
        u32 chosen[TOGETHER];
        Numbers numbers[TOGETHER] = {};
#pragma unroll
        for (u32 it = 0; it < TOGETHER; ++it) chosen[it] = first + it < end ? rows[first + it] : SKIPPED;
#pragma unroll
        for (u32 it = 0; it < TOGETHER; ++it) {
          if (chosen[it] != SKIPPED) numbers[it] = R::load(table.row(chosen[it]), table.format, column);
        }
#pragma unroll
        for (u32 it = 0; it < TOGETHER; ++it) {
          if (chosen[it] != SKIPPED) R::add(sum, weight(first + it), numbers[it]);
        }
      }
      R::add(result, bag.share, sum);
      u8* const row = output + bag.offset * (OUTPUT == TABLE_F32 ? 4 : 2);
      Rows<R::GROUP_THREADS, R::PACK, 1u << OUTPUT>::store(row, OUTPUT, column, result);
    }
  });
}

// One thread group for each lookup. A weight's gradient is the dot product of its row and its bag's gradient.
template <class R>
INLINE void differentiate_weights(u32 count, OutputLayout layout, const Table* tables, const u32* rows, bool is_refused,
                                  const float* gradient, float* output) {
  R::each(count, [&](u32 position) {
    float sum = 0;
    if (position < count && !is_refused && rows[position] != SKIPPED) {
      const Bag bag = layout.bag_around(position);
      const Table table = tables[bag.table];
      for (u32 column = R::first_column(); column < table.width; column += R::STRIDE) {
        const typename R::Numbers slope = *(const typename R::Numbers*)(gradient + bag.offset + column);
        sum = R::dot(R::load(table.row(rows[position]), table.format, column), slope, sum);
      }
      sum *= bag.share;
    }
    sum = R::sum(sum);
    if (position < count && R::first_column() == 0) output[position] = sum;
  });
}
