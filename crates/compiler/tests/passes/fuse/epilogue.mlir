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
// (%0: tensor<64x32xf32>, %1: tensor<32x256xf32>, %2: tensor<32x256xf32>) {
//   %3 = dot[contracting=[1]x[0]] %0, %1 : tensor<64x256xf32>
//   %4 = dot[contracting=[1]x[0]] %0, %2 : tensor<64x256xf32>
//   %5 = tanh %4 : tensor<64x256xf32>
//   %6 = multiply %3, %5 : tensor<64x256xf32>
//   %7 = convert %6 : tensor<64x256xbf16>
//   return %6, %7
// }
// (%3) = f32 matrix product, batch [], 64x32 with strides (32, 1) by 32x256 with strides (256, 1), reading (%0, %1)
// (%4) = f32 matrix product, batch [], 64x32 with strides (32, 1) by 32x256 with strides (256, 1), reading (%0, %2)
//   epilogue of 256 columns
//     (%6) = multiply, reading (%3, %4)
//     (%7) = convert, reading (%6)
