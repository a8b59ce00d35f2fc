// The array between two layers keeps its channels last, so there is one transposition at each end.
func.func @main(%x: tensor<1x16x5xf32>, %w: tensor<16x16x3xf32>, %bias: tensor<16xf32>) -> tensor<1x16x5xf32> {
  %first = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x16x5xf32>, tensor<16x16x3xf32>) -> tensor<1x16x5xf32>
  %biases = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<16xf32>) -> tensor<1x16x5xf32>
  %h = stablehlo.add %first, %biases : tensor<1x16x5xf32>
  %second = stablehlo.convolution(%h, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x16x5xf32>, tensor<16x16x3xf32>) -> tensor<1x16x5xf32>
  %y = stablehlo.add %second, %x : tensor<1x16x5xf32>
  return %y : tensor<1x16x5xf32>
}
// ----- expected -----
// (%0: tensor<1x16x5xf32>, %1: tensor<16x16x3xf32>, %2: tensor<16xf32>) {
//   %3 = transpose[0, 2, 1] %0 : tensor<1x5x16xf32>
//   %4 = convolution[b0fxbf0->b0f windows=[3 padding 1:1]] %3, %1 : tensor<1x5x16xf32>
//   %5 = broadcast[2] %2 : tensor<1x5x16xf32>
//   %6 = add %4, %5 : tensor<1x5x16xf32>
//   %7 = convolution[b0fxbf0->b0f windows=[3 padding 1:1]] %6, %1 : tensor<1x5x16xf32>
//   %8 = add %7, %3 : tensor<1x5x16xf32>
//   %9 = transpose[0, 2, 1] %8 : tensor<1x16x5xf32>
//   return %9
// }
