// One pass of a stable radix sort. A block of 256 threads has a tile of keys, and a digit has at most 8 bits.

constexpr u32 RADIX = 256, RADIX_ITEMS = 8, RADIX_TILE = RADIX * RADIX_ITEMS;

// `counts` has a row for each digit and a column for each tile, so that its running sum is where each part goes.
template <class Key, class Digit>
INLINE void count_digits(u32 count, const Key* keys, u32* counts, Digit digit) {
  __shared__ u32 seen[RADIX];
  seen[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (u32 item = 0; item < RADIX_ITEMS; ++item) {
    const u32 position = blockIdx.x * RADIX_TILE + item * RADIX + threadIdx.x;
    if (position < count) atomicAdd(&seen[digit(keys[position])], 1u);
  }
  __syncthreads();
  counts[threadIdx.x * gridDim.x + blockIdx.x] = seen[threadIdx.x];
}

// Calls `move(key, from, to)` for each key. Each wave ranks a slice of the tile, by finding the lanes with equal
// digits.
template <class Key, class Digit, class Move>
INLINE void distribute_digits(u32 count, const Key* keys, const u32* places, Digit digit, Move move) {
  constexpr u32 WAVES = RADIX / WAVE;
  __shared__ u32 seen[WAVES][RADIX];
  const u32 lane = threadIdx.x % WAVE, wave = threadIdx.x / WAVE;
  const u32 first = blockIdx.x * RADIX_TILE + wave * WAVE * RADIX_ITEMS + lane;
  Key own[RADIX_ITEMS];
  u32 ranks[RADIX_ITEMS];
#pragma unroll
  for (u32 item = 0; item < RADIX_ITEMS; ++item) {
    own[item] = first + item * WAVE < count ? keys[first + item * WAVE] : 0;
  }
  for (u32 other = 0; other < WAVES; ++other) seen[other][threadIdx.x] = 0;
  __syncthreads();

#pragma unroll
  for (u32 item = 0; item < RADIX_ITEMS; ++item) {
    const bool is_live = first + item * WAVE < count;
    const u32 value = digit(own[item]);
    u64 peers = wave_ballot(is_live);
    ranks[item] = 0;
    if (peers == 0) continue;
#pragma unroll
    for (u32 bit = 1; bit < RADIX; bit *= 2) {
      const u64 ones = wave_ballot(value & bit);
      peers &= value & bit ? ones : ~ones;
    }
    const u32 earlier = __popcll(peers & ((1ull << lane) - 1));
    u32 before = 0;
    if (is_live && earlier == 0) {
      before = seen[wave][value];
      seen[wave][value] = before + __popcll(peers);
    }
    ranks[item] = shuffle(before, __popcll(~peers & (peers - 1))) + earlier;
    wave_barrier();
  }
  __syncthreads();

  u32 place = places[threadIdx.x * gridDim.x + blockIdx.x];
  for (u32 other = 0; other < WAVES; ++other) {
    const u32 counted = seen[other][threadIdx.x];
    seen[other][threadIdx.x] = place;
    place += counted;
  }
  __syncthreads();
#pragma unroll
  for (u32 item = 0; item < RADIX_ITEMS; ++item) {
    const u32 from = first + item * WAVE;
    if (from < count) move(own[item], from, seen[wave][digit(own[item])] + ranks[item]);
  }
}
