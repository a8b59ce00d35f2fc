// A ragged product reads transposed matrices in place.
func.func @main(%x: tensor<64x32xf32>, %weights: tensor<4x48x32xf32>, %sizes: tensor<4xi32>) -> (tensor<64x48xf32>) {
  %t = stablehlo.transpose %weights, dims = [0, 2, 1] : (tensor<4x48x32xf32>) -> tensor<4x32x48xf32>
  %y = stablehlo.composite "tenon.ragged_dot" %x, %t, %sizes {decomposition = @masked} : (tensor<64x32xf32>, tensor<4x32x48xf32>, tensor<4xi32>) -> tensor<64x48xf32>
  return %y : tensor<64x48xf32>
}
func.func private @masked(tensor<64x32xf32>, tensor<4x32x48xf32>, tensor<4xi32>) -> tensor<64x48xf32>
// ----- expected -----
// (%0: tensor<64x32xf32>, %1: tensor<4x48x32xf32>, %2: tensor<4xi32>) {
//   %3 = transpose[0, 2, 1] %1 : tensor<4x32x48xf32>
//   %4 = convert %2 : tensor<4xi64>
//   %5 = ragged_dot %0, %3, %4 : tensor<64x48xf32>
//   return %5
// }
// kernel of 4 rows
//   (%4) = convert, reading (%2)
// (%5) = f32 product, 64x32 by 32x48, in 4 groups of rows, reading (%0, %1, %4)
