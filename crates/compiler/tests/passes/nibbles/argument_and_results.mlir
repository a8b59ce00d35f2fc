// An argument arrives as words. A result that is the same array keeps them.
func.func @main(%x: tensor<16x3xi4>) -> (tensor<16x3xf32>, tensor<16x3xi4>) {
  %wide = stablehlo.convert %x : (tensor<16x3xi4>) -> tensor<16x3xf32>
  return %wide, %x : tensor<16x3xf32>, tensor<16x3xi4>
}
// ----- expected -----
// (%0: tensor<2x3xui32>) {
//   %1 = bitcast %0 : tensor<2x3x8xi4>
//   %2 = transpose[0, 2, 1] %1 : tensor<2x8x3xi4>
//   %3 = reshape %2 : tensor<16x3xi4>
//   %4 = convert %3 : tensor<16x3xf32>
//   return %4, %0
// }
