// Running sums and maxima of 32-bit numbers, by blocks of 256 threads. Both start from 0.

struct ScanSum {
  INLINE u32 operator()(u32 left, u32 right) const { return left + right; }
};

struct ScanMaximum {
  INLINE u32 operator()(u32 left, u32 right) const { return left > right ? left : right; }
};

// One block scans the items from `first` to `end`, and calls `write(item, exclusive prefix, value)` for each. Returns
// the total, which includes `carry`.
template <class Combine, class Read, class Write>
INLINE u32 scan_span(u32 first, u32 end, u32 carry, Combine combine, Read read, Write write) {
  constexpr u32 THREADS = 256, ITEMS = 4;
  __shared__ u32 wave_totals[THREADS / WAVE];
  const u32 lane = threadIdx.x % WAVE, wave = threadIdx.x / WAVE;
  for (; first < end; first += THREADS * ITEMS) {
    const u32 own = first + threadIdx.x * ITEMS;
    u32 values[ITEMS], running = 0;
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      values[item] = own + item < end ? read(own + item) : 0;
      running = combine(running, values[item]);
    }
#pragma unroll
    for (u32 distance = 1; distance < WAVE; distance *= 2) {
      const u32 earlier = shuffle(running, lane - distance);
      if (lane >= distance) running = combine(earlier, running);
    }
    if (lane == WAVE - 1) wave_totals[wave] = running;
    u32 before = shuffle(running, lane - 1);
    if (lane == 0) before = 0;
    __syncthreads();
#pragma unroll
    for (u32 other = 0; other < THREADS / WAVE; ++other) {
      if (other == wave) before = combine(carry, before);
      carry = combine(carry, wave_totals[other]);
    }
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (own + item < end) write(own + item, before, values[item]);
      before = combine(before, values[item]);
    }
    __syncthreads();
  }
  return carry;
}

// The first of two launches, in each of which a block has `span` items.
template <class Combine, class Read>
INLINE void scan_totals(u32 count, u32 span, u32* totals, Combine combine, Read read) {
  const u32 first = blockIdx.x * span;
  const u32 total = scan_span(first, min(first + span, count), 0, combine, read, [](u32, u32, u32) {});
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

template <class Combine, class Read, class Write>
INLINE void scan_items(u32 count, u32 span, const u32* totals, Combine combine, Read read, Write write) {
  const u32 first = blockIdx.x * span;
  const u32 carry = scan_span(0, blockIdx.x, 0, combine, [=](u32 it) { return totals[it]; }, [](u32, u32, u32) {});
  scan_span(first, min(first + span, count), carry, combine, read, write);
}
