// A transposition under a dequantization comes out, where it can become the product's strides.
func.func @main(%x: tensor<16x32xf32>, %w: tensor<24x32xi8>, %scale: tensor<24xf32>) -> tensor<16x24xf32> {
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<24x32xi8>) -> tensor<32x24xi8>
  %wide = stablehlo.convert %t : (tensor<32x24xi8>) -> tensor<32x24xf32>
  %scales = stablehlo.broadcast_in_dim %scale, dims = [1] : (tensor<24xf32>) -> tensor<32x24xf32>
  %scaled = stablehlo.multiply %wide, %scales : tensor<32x24xf32>
  %p = stablehlo.dot_general %x, %scaled, contracting_dims = [1] x [0] : (tensor<16x32xf32>, tensor<32x24xf32>) -> tensor<16x24xf32>
  return %p : tensor<16x24xf32>
}
// ----- expected -----
// (%0: tensor<16x32xf32>, %1: tensor<24x32xi8>, %2: tensor<24xf32>) {
//   %3 = convert %1 : tensor<24x32xf32>
//   %4 = broadcast[0] %2 : tensor<24x32xf32>
//   %5 = multiply %3, %4 : tensor<24x32xf32>
//   %6 = transpose[1, 0] %5 : tensor<32x24xf32>
//   %7 = dot[contracting=[1]x[0]] %0, %6 : tensor<16x24xf32>
//   return %7
// }
