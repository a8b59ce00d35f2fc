// Embedding tables, and the thread groups that load and store their rows.

enum TableFormat : u32 { TABLE_F32, TABLE_F16, TABLE_BF16, TABLE_INT8, TABLE_INT4 };

struct Table {
  u8* cells;
  float* moments[2];
  u32 width, row_bytes, format;
  // The rows of the tables before it.
  u32 first_key;

  INLINE u8* row(u32 number) const { return cells + (u64)number * row_bytes; }
};

// What a lookup adds to its row's gradient: `scale` times the row-wide slice of the call's gradient at `offset`.
struct Contribution {
  u64 offset;
  float scale;
};

// A group of `GROUP_THREADS` adjacent lanes of a wave shares a row, and each lane takes `PACK` adjacent columns at a
// time. Every width is a multiple of `PACK`. `FORMATS` has a bit for each format in use, so that the others cost
// nothing.
template <u32 GROUP_THREADS_, u32 PACK_, u32 FORMATS>
struct Rows {
  static constexpr u32 GROUP_THREADS = GROUP_THREADS_, PACK = PACK_, STRIDE = GROUP_THREADS * PACK;
  using Numbers = Pack<float, PACK>;

  static INLINE u32 first_column() { return threadIdx.x % GROUP_THREADS * PACK; }

  // Runs one item for each group. Groups past the end also call `body`, since a shuffle needs the whole wave.
  template <class Body>
  static INLINE void each(u32 count, Body body) {
    const u32 groups = blockDim.x / GROUP_THREADS;
    for (u32 first = blockIdx.x * groups; first < count; first += gridDim.x * groups) {
      body(first + threadIdx.x / GROUP_THREADS);
    }
  }

  static INLINE float sum(float value) {
#pragma unroll
    for (u32 distance = GROUP_THREADS / 2; distance > 0; distance /= 2) value += shuffle(value, threadIdx.x ^ distance);
    return value;
  }

  static INLINE void add(Numbers& sum, float scale, const Numbers& numbers) {
#pragma unroll
    for (u32 it = 0; it < PACK; ++it) sum.cell[it] = multiply_add(scale, numbers.cell[it], sum.cell[it]);
  }

  static INLINE float dot(const Numbers& left, const Numbers& right, float sum) {
#pragma unroll
    for (u32 it = 0; it < PACK; ++it) sum = multiply_add(left.cell[it], right.cell[it], sum);
    return sum;
  }

  static INLINE bool is(u32 format, TableFormat wanted) {
    return FORMATS == 1u << wanted || ((FORMATS >> wanted & 1) && format == wanted);
  }

  static INLINE Numbers load(const u8* row, u32 format, u32 column) {
    if (is(format, TABLE_F32)) return *(const Numbers*)(row + 4 * column);
    Numbers numbers;
    if (is(format, TABLE_F16) || is(format, TABLE_BF16)) {
      const Pack<u16, PACK> halves = *(const Pack<u16, PACK>*)(row + 2 * column);
#pragma unroll
      for (u32 it = 0; it < PACK; ++it) {
        numbers.cell[it] = is(format, TABLE_F16) ? from_half(halves.cell[it]) : real((u32)halves.cell[it] << 16);
      }
      return numbers;
    }
    // A quantized row is aligned only as far as its width makes it.
    const auto half = [=](u32 offset) -> u32 {
      return PACK == 4 ? *(const u16*)(row + offset) : row[offset] | row[offset + 1] << 8;
    };
    const float scale = from_half(half(0)), bias = from_half(half(2));
    const u32 code_bits = is(format, TABLE_INT8) ? 8 : 4;
    u32 codes;
    if (code_bits == 8) {
      codes = PACK == 4 ? *(const u32*)(row + 4 + column) : row[4 + column];
    } else {
      codes = PACK == 4 ? half(4 + column / 2) : row[4 + column / 2] >> column % 2 * 4;
    }
#pragma unroll
    for (u32 it = 0; it < PACK; ++it) {
      numbers.cell[it] = multiply_add(scale, (float)(codes >> it * code_bits & ((1u << code_bits) - 1)), bias);
    }
    return numbers;
  }

  // Rounds to the nearest numbers of a format of floats.
  static INLINE void store(u8* row, u32 format, u32 column, const Numbers& numbers) {
    if (is(format, TABLE_F32)) {
      *(Numbers*)(row + 4 * column) = numbers;
      return;
    }
    Pack<u16, PACK> halves;
#pragma unroll
    for (u32 it = 0; it < PACK; ++it) {
      const float number = numbers.cell[it];
      const u32 word = bits(number);
      const u32 brain = number != number ? word >> 16 | 0x40 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
      halves.cell[it] = is(format, TABLE_F16) ? to_half(number) : brain;
    }
    *(Pack<u16, PACK>*)(row + 2 * column) = halves;
  }
};
