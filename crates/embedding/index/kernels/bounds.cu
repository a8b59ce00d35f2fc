// The bounds check of embedding lookups.

constexpr u32 SKIPPED = ~0u;

struct Feature {
  u32 first_bag, table, rows;
};

struct Faults {
  u32 count, first;

  INLINE void add(u32 position) {
    atomicAdd(&count, 1u);
    atomicMin(&first, position);
  }
};

// A batch whose offsets are repaired.
struct Batch {
  const Feature* features;
  u32 feature_count;
  const u32* starts;
  u32 bags;

  INLINE bool is_used(u32 position) const { return starts[0] <= position && position < starts[bags]; }

  INLINE u32 feature_of(u32 position) const {
    return last_at_most(feature_count, position, [&](u32 feature) { return starts[features[feature].first_bag]; });
  }

  INLINE u32 table_of(u32 position) const { return features[feature_of(position)].table; }
};

INLINE u32 resolve_index(Batch batch, u32 position, i64 index, u32 replacement, Faults* faults) {
  if (!batch.is_used(position)) return SKIPPED;
  // The index -1 becomes SKIPPED by itself.
  if ((u64)index + 1 <= batch.features[batch.feature_of(position)].rows) return (u32)index;
  faults->add(position);
  return replacement;
}

INLINE void write_status(i32* status, Batch batch, Faults offsets, Faults indices, bool reports, bool refuses) {
  const bool is_wrong = reports && (offsets.count > 0 || indices.count > 0);
  // An offset belongs to the bag that it ends.
  const u32 bag = max(offsets.first, 1u) - 1;
  const u32 feature = offsets.count > 0
                          ? last_at_most(batch.feature_count, bag, [&](u32 it) { return batch.features[it].first_bag; })
                          : batch.feature_of(indices.first);
  status[0] = !is_wrong ? 0 : offsets.count > 0 ? 1 : 2;
  status[1] = is_wrong ? min(offsets.count + indices.count, 0x7FFFFFFFu) : 0;
  status[2] = is_wrong ? feature : -1;
  status[3] = is_wrong ? batch.features[feature].table : -1;
  status[4] = !is_wrong ? -1 : offsets.count > 0 ? offsets.first : indices.first;
  status[5] = is_wrong && refuses;
}
