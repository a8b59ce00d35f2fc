// Gating joins the later of two products, with both of its results. The earlier product is stored.
func.func @main(%x: tensor<64x32xf32>, %up: tensor<32x256xf32>, %gate: tensor<32x256xf32>) -> (tensor<64x256xf32>, tensor<64x256xbf16>) {
  %u = stablehlo.dot_general %x, %up, contracting_dims = [1] x [0] : (tensor<64x32xf32>, tensor<32x256xf32>) -> tensor<64x256xf32>
  %g = stablehlo.dot_general %x, %gate, contracting_dims = [1] x [0] : (tensor<64x32xf32>, tensor<32x256xf32>) -> tensor<64x256xf32>
  %t = stablehlo.tanh %g : tensor<64x256xf32>
  %y = stablehlo.multiply %u, %t : tensor<64x256xf32>
  %narrow = stablehlo.convert %y : (tensor<64x256xf32>) -> tensor<64x256xbf16>
  return %y, %narrow : tensor<64x256xf32>, tensor<64x256xbf16>
}
// ----- expected -----
