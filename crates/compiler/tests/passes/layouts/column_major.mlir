// A column-major argument is the row-major array of its transpose.
func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) -> (tensor<2x3xf32>) {
  %y = stablehlo.negate %x : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
// ----- expected -----
// (%0: tensor<3x2xf32>) {
//   %1 = transpose[1, 0] %0 : tensor<2x3xf32>
//   %2 = negate %1 : tensor<2x3xf32>
//   return %2
// }
