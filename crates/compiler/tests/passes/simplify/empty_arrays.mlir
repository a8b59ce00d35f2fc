// Nothing is computed from an empty array.
func.func @main(%x: tensor<3x0xf32>, %y: tensor<0x2xf32>) -> (tensor<3x2xf32>, tensor<3x0xf32>) {
  %p = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (tensor<3x0xf32>, tensor<0x2xf32>) -> tensor<3x2xf32>
  %e = stablehlo.sine %x : tensor<3x0xf32>
  return %p, %e : tensor<3x2xf32>, tensor<3x0xf32>
}
// ----- expected -----
// (%0: tensor<3x0xf32>, %1: tensor<0x2xf32>) {
//   %2 = constant 0.0 : tensor<f32>
//   %3 = broadcast[] %2 : tensor<3x2xf32>
//   %4 = constant [] : tensor<3x0xf32>
//   return %3, %4
// }
