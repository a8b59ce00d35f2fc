// Sums that are a result too must be stored, so their product takes no epilogue.
func.func @main(%x: tensor<64x32xf32>, %w: tensor<32x256xf32>) -> (tensor<64x256xf32>, tensor<64x256xf32>) {
  %p = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<64x32xf32>, tensor<32x256xf32>) -> tensor<64x256xf32>
  %t = stablehlo.tanh %p : tensor<64x256xf32>
  return %p, %t : tensor<64x256xf32>, tensor<64x256xf32>
}
// ----- expected -----
