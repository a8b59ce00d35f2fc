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
