// The last of `count` positions whose value is at most `value`, or 0. It stays below `count` whatever the values are.
template <class Value, class Read>
INLINE u32 last_at_most(u32 count, Value value, Read read) {
  u32 low = 0;
  for (u32 high = count; high - low > 1;) {
    const u32 middle = (low + high) / 2;
    if (read(middle) <= value) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// The bag that a lookup is in, if it is in any.
INLINE u32 bag_of(const u32* starts, u32 bags, u32 position) {
  return last_at_most(bags, position, [=](u32 bag) { return starts[bag]; });
}
