// Work on broadcasts is done on their sources, and broadcasts in a row merge.
func.func @main(%x: tensor<3xf32>, %s: tensor<f32>) -> (tensor<5x2x3xf32>) {
  %a = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<3xf32>) -> tensor<2x3xf32>
  %b = stablehlo.broadcast_in_dim %a, dims = [1, 2] : (tensor<2x3xf32>) -> tensor<5x2x3xf32>
  %c = stablehlo.broadcast_in_dim %s, dims = [] : (tensor<f32>) -> tensor<3x2x5xf32>
  %d = stablehlo.transpose %c, dims = [2, 1, 0] : (tensor<3x2x5xf32>) -> tensor<5x2x3xf32>
  %e = stablehlo.multiply %b, %d : tensor<5x2x3xf32>
  return %e : tensor<5x2x3xf32>
}
// ----- expected -----
// (%0: tensor<3xf32>, %1: tensor<f32>) {
//   %2 = broadcast[] %1 : tensor<3xf32>
//   %3 = multiply %0, %2 : tensor<3xf32>
//   %4 = broadcast[2] %3 : tensor<5x2x3xf32>
//   return %4
// }
