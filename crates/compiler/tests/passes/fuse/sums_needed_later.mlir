// Sums that are a result too must be stored, so their product takes no epilogue.
func.func @main(%x: tensor<64x32xf32>, %w: tensor<32x256xf32>) -> (tensor<64x256xf32>, tensor<64x256xf32>) {
  %p = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<64x32xf32>, tensor<32x256xf32>) -> tensor<64x256xf32>
  %t = stablehlo.tanh %p : tensor<64x256xf32>
  return %p, %t : tensor<64x256xf32>, tensor<64x256xf32>
}
// ----- expected -----
// (%0: tensor<64x32xf32>, %1: tensor<32x256xf32>) {
//   %2 = dot[contracting=[1]x[0]] %0, %1 : tensor<64x256xf32>
//   %3 = tanh %2 : tensor<64x256xf32>
//   return %2, %3
// }
// (%2) = f32 matrix product, batch [], 64x32 with strides (32, 1) by 32x256 with strides (256, 1), reading (%0, %1)
// kernel of 16384 rows
//   (%3) = tanh, reading (%2)
