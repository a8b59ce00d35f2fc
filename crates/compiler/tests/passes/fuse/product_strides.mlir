// Transpositions on either side of a product become its strides.
func.func @main(%x: tensor<32x16xf32>, %y: tensor<32x24xf32>) -> (tensor<24x16xf32>) {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<32x16xf32>) -> tensor<16x32xf32>
  %p = stablehlo.dot_general %t, %y, contracting_dims = [1] x [0] : (tensor<16x32xf32>, tensor<32x24xf32>) -> tensor<16x24xf32>
  %q = stablehlo.transpose %p, dims = [1, 0] : (tensor<16x24xf32>) -> tensor<24x16xf32>
  return %q : tensor<24x16xf32>
}
// ----- expected -----
// (%0: tensor<32x16xf32>, %1: tensor<32x24xf32>) {
//   %2 = transpose[1, 0] %0 : tensor<16x32xf32>
//   %3 = dot[contracting=[1]x[0]] %2, %1 : tensor<16x24xf32>
//   %4 = transpose[1, 0] %3 : tensor<24x16xf32>
//   return %4
// }
// (%4) = f32 matrix product, batch [], 24x32 with strides (1, 24) by 32x16 with strides (16, 1), reading (%0, %1)
