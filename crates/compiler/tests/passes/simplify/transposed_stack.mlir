// Arrays that are stacked and then transposed are stacked in the right place at once.
func.func @main(%x: tensor<1x5xf32>, %y: tensor<1x5xf32>) -> (tensor<5x2xf32>) {
  %a = stablehlo.concatenate %x, %y, dim = 0 : (tensor<1x5xf32>, tensor<1x5xf32>) -> tensor<2x5xf32>
  %b = stablehlo.transpose %a, dims = [1, 0] : (tensor<2x5xf32>) -> tensor<5x2xf32>
  return %b : tensor<5x2xf32>
}
// ----- expected -----
// (%0: tensor<1x5xf32>, %1: tensor<1x5xf32>) {
//   %2 = reshape %0 : tensor<5x1xf32>
//   %3 = reshape %1 : tensor<5x1xf32>
//   %4 = concatenate[1] %2, %3 : tensor<5x2xf32>
//   return %4
// }
