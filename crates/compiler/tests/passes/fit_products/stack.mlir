// A product becomes one of two stacks of matrices, which is what the device offers.
// target: whole-operations
func.func @main(%x: tensor<2x3x4xf32>, %y: tensor<4x5xf32>) -> (tensor<2x3x5xf32>) {
  %p = stablehlo.dot_general %x, %y, contracting_dims = [2] x [0] : (tensor<2x3x4xf32>, tensor<4x5xf32>) -> tensor<2x3x5xf32>
  return %p : tensor<2x3x5xf32>
}
// ----- expected -----
// (%0: tensor<2x3x4xf32>, %1: tensor<4x5xf32>) {
//   %2 = reshape %0 : tensor<1x6x4xf32>
//   %3 = reshape %1 : tensor<1x4x5xf32>
//   %4 = dot[contracting=[2]x[1] batch=[0]x[0]] %2, %3 : tensor<1x6x5xf32>
//   %5 = reshape %4 : tensor<2x3x5xf32>
//   return %5
// }
