// Wave-wide primitives for HIP. Every lane must take part.

INLINE u64 wave_ballot(bool vote) { return __ballot(vote); }

// Orders the lanes' accesses to shared memory.
INLINE void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
