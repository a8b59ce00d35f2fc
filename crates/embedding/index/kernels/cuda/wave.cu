// Wave-wide (warp-wide) primitives for CUDA. Every lane must take part.

INLINE u64 wave_ballot(bool vote) { return __ballot_sync(0xFFFFFFFFu, vote); }

// Orders the lanes' accesses to shared memory.
INLINE void wave_barrier() { __syncwarp(); }
