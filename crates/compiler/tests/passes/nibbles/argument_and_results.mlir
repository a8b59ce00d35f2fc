// An argument arrives as words. A result that is the same array keeps them.
func.func @main(%x: tensor<16x3xi4>) -> (tensor<16x3xf32>, tensor<16x3xi4>) {
  %wide = stablehlo.convert %x : (tensor<16x3xi4>) -> tensor<16x3xf32>
  return %wide, %x : tensor<16x3xf32>, tensor<16x3xi4>
}
// ----- expected -----
