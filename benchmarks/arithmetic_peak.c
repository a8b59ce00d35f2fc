/* Keeps one core's widest multiply-add units busy, with nothing read from memory. */

#if defined(__AVX512F__)
enum { BYTES = 64, CHAINS = 16 };
#elif defined(__AVX__)
enum { BYTES = 32, CHAINS = 12 };
#else
enum { BYTES = 16, CHAINS = 24 };
#endif
typedef float vector __attribute__((vector_size(BYTES)));

volatile float sink;

/* Gives the number of floating-point operations. */
double multiply_add(long steps, float factor) {
  vector sums[CHAINS];
  for (int chain = 0; chain < CHAINS; chain++) sums[chain] = (vector){0} + (float)chain;
  for (long step = 0; step < steps; step++) {
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
  }
  for (int chain = 1; chain < CHAINS; chain++) sums[0] += sums[chain];
  for (int lane = 0; lane < BYTES / 4; lane++) sink += sums[0][lane];
  return 2.0 * steps * CHAINS * (BYTES / 4);
}
