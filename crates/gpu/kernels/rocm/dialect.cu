// The HIP versions of the vendor-specific helpers.

__device__ __forceinline__ unsigned shuffle_word(unsigned word, int lane) { return __shfl(word, lane); }

__device__ __forceinline__ unsigned to_half(float number) {
  // The compiler would fuse a product and this conversion into `a * b + 0`, which turns -0 into +0.
  asm("" : "+v"(number));
  return __half_as_ushort(__float2half_rn(number));
}

__device__ __forceinline__ float from_half(unsigned bits) {
  return __half2float(__ushort_as_half((unsigned short)bits));
}

// Only gfx950 has an instruction for this.
__device__ __forceinline__ unsigned to_bfloat(float number) {
  const unsigned bits = __float_as_uint(number);
  return number != number ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
