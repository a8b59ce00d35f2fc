// What hipRTC offers without headers, in terms that NVRTC compiles. The `wave` instructions are the simulator's own.

#define __HIP__ 1
#define __HIPCC__ 1
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define __HIP_PLATFORM_AMD__ 1
#define __AMDGCN__ 1
#define __AMDGPU__ 1
#define HIP_VERSION_MAJOR 6
#define HIP_VERSION_MINOR 3
#undef __CUDA_ARCH__
#undef __CUDACC__
#undef __CUDACC_RTC__
#undef __NVCC__

#define warpSize __AMDGCN_WAVEFRONT_SIZE
#define SIMULATED static __device__ __forceinline__

struct __half {
  unsigned short bits;
  __half() = default;
  __device__ __half(float number) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number)); }
  __device__ operator float() const {
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
    return number;
  }
};

SIMULATED __half __float2half_rn(float number) { return number; }
SIMULATED __half __float2half(float number) { return number; }
SIMULATED float __half2float(__half number) { return number; }
SIMULATED unsigned short __half_as_ushort(__half number) { return number.bits; }
SIMULATED __half __ushort_as_half(unsigned short bits) {
  __half number;
  number.bits = bits;
  return number;
}

SIMULATED float unsafeAtomicAdd(float* cell, float value) { return atomicAdd(cell, value); }
SIMULATED double unsafeAtomicAdd(double* cell, double value) { return atomicAdd(cell, value); }

namespace simulated {

SIMULATED int lane() {
  int lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

SIMULATED unsigned long long ballot(int predicate) {
  unsigned long long lanes;
  asm volatile("wave.ballot.b64 %0, %1;" : "=l"(lanes) : "r"(predicate ? 1 : 0));
  return lanes;
}

SIMULATED void barrier() { asm volatile("wave.sync;" ::: "memory"); }

template <class Value>
SIMULATED Value permute(Value value, int source) {
  unsigned words[sizeof(Value) / 4];
  memcpy(words, &value, sizeof(Value));
  for (unsigned& word : words) asm volatile("wave.permute.b32 %0, %0, %1;" : "+r"(word) : "r"(source));
  memcpy(&value, words, sizeof(Value));
  return value;
}

#define SHUFFLES(Value)                                                           \
  SIMULATED Value shuffle(Value value, int source, int width = warpSize) {        \
    return permute(value, (lane() & -width) + (source & (width - 1)));            \
  }                                                                               \
  SIMULATED Value up(Value value, unsigned distance, int width = warpSize) {      \
    return permute(value, lane() - ((lane() & (width - 1)) < distance ? 0 : distance)); \
  }                                                                               \
  SIMULATED Value down(Value value, unsigned distance, int width = warpSize) {    \
    return permute(value, lane() + ((lane() & (width - 1)) + distance < width ? distance : 0)); \
  }                                                                               \
  SIMULATED Value butterfly(Value value, int mask, int width = warpSize) {        \
    return permute(value, (lane() ^ mask) < ((lane() + width) & -width) ? lane() ^ mask : lane()); \
  }

SHUFFLES(int)
SHUFFLES(unsigned)
SHUFFLES(long)
SHUFFLES(unsigned long)
SHUFFLES(long long)
SHUFFLES(unsigned long long)
SHUFFLES(float)
SHUFFLES(double)

struct Float16 {
  unsigned short bits;
};

template <class Element, int COUNT>
struct Vector {
  Element element[COUNT];
};

template <class To, class From>
SIMULATED To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

#define SUMS4(c) "+f"(c.element[0]), "+f"(c.element[1]), "+f"(c.element[2]), "+f"(c.element[3])
#define WORDS8(w) \
  "r"(w.element[0]), "r"(w.element[1]), "r"(w.element[2]), "r"(w.element[3]), "r"(w.element[4]), "r"(w.element[5]), \
      "r"(w.element[6]), "r"(w.element[7])

#define MFMA(name, Element, opcode)                                                                                    \
  SIMULATED Vector<float, 4> name(Vector<Element, 4> a, Vector<Element, 4> b, Vector<float, 4> c, int, int, int) {    \
    const auto x = bit_cast<Vector<unsigned, 2>>(a), y = bit_cast<Vector<unsigned, 2>>(b);                             \
    asm volatile(opcode " {%0, %1, %2, %3}, {%4, %5}, {%6, %7}, {%0, %1, %2, %3};"                                     \
                 : SUMS4(c) : "r"(x.element[0]), "r"(x.element[1]), "r"(y.element[0]), "r"(y.element[1]));             \
    return c;                                                                                                          \
  }

#define WMMA(name, Element, opcode)                                                                                    \
  SIMULATED Vector<float, 8> name(Vector<Element, 16> a, Vector<Element, 16> b, Vector<float, 8> c) {                  \
    const auto x = bit_cast<Vector<unsigned, 8>>(a), y = bit_cast<Vector<unsigned, 8>>(b);                             \
    asm volatile(opcode " {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11, %12, %13, %14, %15}, "                  \
                 "{%16, %17, %18, %19, %20, %21, %22, %23}, {%0, %1, %2, %3, %4, %5, %6, %7};"                         \
                 : SUMS4(c), "+f"(c.element[4]), "+f"(c.element[5]), "+f"(c.element[6]), "+f"(c.element[7])            \
                 : WORDS8(x), WORDS8(y));                                                                              \
    return c;                                                                                                          \
  }

// Each GPU has only its own instructions. As with Clang, the others may be named in templates that are never used.
#if defined(__gfx90a__)
#define ON_CDNA(opcode) "wave.mfma.ftz." opcode
#elif defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__)
#define ON_CDNA(opcode) "wave.mfma." opcode
#else
#define ON_CDNA(opcode) "wave.absent." opcode
#endif
#if defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) || defined(__gfx1103__) || \
    defined(__gfx1150__) || defined(__gfx1151__)
#define ON_RDNA3(opcode) "wave.wmma." opcode
#else
#define ON_RDNA3(opcode) "wave.absent." opcode
#endif

MFMA(mfma_f16, Float16, ON_CDNA("m16n16k16.f32.f16.f16.f32"))
MFMA(mfma_bf16, short, ON_CDNA("m16n16k16.f32.bf16.bf16.f32"))
WMMA(wmma_f16, Float16, ON_RDNA3("m16n16k16.f32.f16.f16.f32"))
WMMA(wmma_bf16, short, ON_RDNA3("m16n16k16.f32.bf16.bf16.f32"))

SIMULATED Vector<float, 4> mfma_f32(float a, float b, Vector<float, 4> c, int, int, int) {
  asm volatile(ON_CDNA("m16n16k4.f32.f32.f32.f32") " {%0, %1, %2, %3}, {%4}, {%5}, {%0, %1, %2, %3};" : SUMS4(c) : "f"(a), "f"(b));
  return c;
}

}  // namespace simulated

#undef SHUFFLES
#undef SIMULATED
#undef SUMS4
#undef WORDS8
#undef MFMA
#undef WMMA
#undef ON_CDNA
#undef ON_RDNA3

#define __shfl simulated::shuffle
#define __shfl_up simulated::up
#define __shfl_down simulated::down
#define __shfl_xor simulated::butterfly
#define __ballot simulated::ballot
#define __ballot64 simulated::ballot
#define __any(predicate) int(simulated::ballot(predicate) != 0)
#define __all(predicate) int(simulated::ballot(!(predicate)) == 0)
#define __lane_id() unsigned(simulated::lane())
#define __builtin_amdgcn_ds_bpermute(address, value) simulated::permute(int(value), (address) / 4)
#define _Float16 ::simulated::Float16
#define __builtin_bit_cast(To, from) simulated::bit_cast<To>(from)
#define __builtin_amdgcn_mfma_f32_16x16x16f16 simulated::mfma_f16
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k simulated::mfma_bf16
#define __builtin_amdgcn_mfma_f32_16x16x4f32 simulated::mfma_f32
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 simulated::wmma_f16
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 simulated::wmma_bf16
#define __builtin_amdgcn_sched_barrier(mask)
#define __builtin_amdgcn_wave_barrier simulated::barrier
#define __builtin_amdgcn_fence(order, scope) (scope[0] == 'w' ? __threadfence_block() : __threadfence())

// NVRTC has these, and hipRTC 6 does not.
#define __shfl_sync hiprtc_has_no_shfl_sync
#define __shfl_up_sync hiprtc_has_no_shfl_up_sync
#define __shfl_down_sync hiprtc_has_no_shfl_down_sync
#define __shfl_xor_sync hiprtc_has_no_shfl_xor_sync
#define __ballot_sync hiprtc_has_no_ballot_sync
#define __any_sync hiprtc_has_no_any_sync
#define __all_sync hiprtc_has_no_all_sync
#define __match_any_sync hiprtc_has_no_match_any_sync
#define __match_all_sync hiprtc_has_no_match_all_sync
#define __activemask hiprtc_has_no_activemask
#define __syncwarp hiprtc_has_no_syncwarp
