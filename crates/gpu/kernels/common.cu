// Types and helpers for every kernel, generated or hand-written. A wave is what NVIDIA calls a warp, and `WAVE`, its
// number of lanes, is defined before this file. A cell is one element as it is stored in memory.

#define INLINE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

// Consecutive cells that one vector instruction loads or stores.
template <class Cell, int COUNT>
struct alignas(sizeof(Cell) * COUNT) Pack {
  Cell cell[COUNT];
};

INLINE u32 bits(float number) { return __float_as_uint(number); }
INLINE u64 bits(double number) { return (u64)__double_as_longlong(number); }
INLINE float real(u32 bits) { return __uint_as_float(bits); }
INLINE double real(u64 bits) { return __longlong_as_double((i64)bits); }

INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
INLINE u32 multiply_add(u32 a, u32 b, u32 c) { return a * b + c; }
INLINE u64 multiply_add(u64 a, u64 b, u64 c) { return a * b + c; }

// The value that a thread of the same wave holds. Every lane of the wave must take part.
INLINE u32 shuffle(u32 value, u32 thread) { return shuffle_word(value, thread % WAVE); }
INLINE u64 shuffle(u64 value, u32 thread) {
  return (u64)shuffle((u32)(value >> 32), thread) << 32 | shuffle((u32)value, thread);
}
INLINE bool shuffle(bool value, u32 thread) { return shuffle((u32)value, thread) != 0; }
INLINE float shuffle(float value, u32 thread) { return real(shuffle(bits(value), thread)); }
INLINE double shuffle(double value, u32 thread) { return real(shuffle(bits(value), thread)); }

// Atomically replaces a cell by `combine(cell)`, with a compare-and-swap on the word that contains the cell.
template <class Word, int CELL_BYTES, class Combine>
INLINE void update(char* buffer, u64 cell, Combine combine) {
  constexpr int CELLS = sizeof(Word) / CELL_BYTES;
  Word* word = (Word*)buffer + cell / CELLS;
  const int shift = cell % CELLS * CELL_BYTES * 8;
  const Word mask = ~(Word)0 >> (sizeof(Word) - CELL_BYTES) * 8;
  for (Word seen = atomicCAS(word, (Word)0, (Word)0);;) {
    const Word wanted = (seen & ~(mask << shift)) | (combine(seen >> shift & mask) & mask) << shift;
    if (wanted == seen) return;
    const Word found = atomicCAS(word, seen, wanted);
    if (found == seen) return;
    seen = found;
  }
}

// A grid-stride loop over `count` items, with one thread for each item.
template <class Index, class Body>
INLINE void each_item(Index count, Body body) {
  const Index threads = (Index)gridDim.x * blockDim.x;
  for (Index item = (Index)blockIdx.x * blockDim.x + threadIdx.x; item < count; item += threads) body(item);
}

// A grid-stride loop with one block for each item. The barrier lets the next item reuse the block's shared memory.
template <class Index, class Body>
INLINE void each_block(Index count, Body body) {
  for (Index item = blockIdx.x; item < count; item += gridDim.x) {
    body(item);
    __syncthreads();
  }
}
