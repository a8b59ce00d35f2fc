// Moves that cancel go, and a slice looks into a concatenation.
func.func @main(%x: tensor<2x3xf32>, %y: tensor<4x3xf32>, %i: tensor<i32>) -> (tensor<3xf32>, tensor<2x3xf32>) {
  %a = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %b = stablehlo.transpose %a, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %c = stablehlo.concatenate %b, %y, dim = 0 : (tensor<2x3xf32>, tensor<4x3xf32>) -> tensor<6x3xf32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %d = stablehlo.dynamic_slice %c, %three, %three, sizes = [1, 3] : (tensor<6x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x3xf32>
  %e = stablehlo.transpose %d, dims = [1, 0] : (tensor<1x3xf32>) -> tensor<3x1xf32>
  %f = stablehlo.reshape %e : (tensor<3x1xf32>) -> tensor<3xf32>
  %g = stablehlo.dynamic_update_slice %x, %b, %i, %i : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<i32>, tensor<i32>) -> tensor<2x3xf32>
  return %f, %g : tensor<3xf32>, tensor<2x3xf32>
}
// ----- expected -----
// (%0: tensor<2x3xf32>, %1: tensor<4x3xf32>, %2: tensor<i32>) {
//   %3 = slice[1:2, 0:3] %1 : tensor<1x3xf32>
//   %4 = reshape %3 : tensor<3xf32>
//   return %4, %0
// }
