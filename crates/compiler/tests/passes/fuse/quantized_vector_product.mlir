// A vector times a dequantized matrix is a reduction that reads only the codes.
func.func @main(%x: tensor<1x1024xf32>, %codes: tensor<1024x512xi8>, %scales: tensor<512xf32>) -> (tensor<1x512xf32>) {
  %c = stablehlo.convert %codes : (tensor<1024x512xi8>) -> tensor<1024x512xf32>
  %s = stablehlo.broadcast_in_dim %scales, dims = [1] : (tensor<512xf32>) -> tensor<1024x512xf32>
  %w = stablehlo.multiply %c, %s : tensor<1024x512xf32>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<1x1024xf32>, tensor<1024x512xf32>) -> tensor<1x512xf32>
  return %y : tensor<1x512xf32>
}
// ----- expected -----
// (%0: tensor<1x1024xf32>, %1: tensor<1024x512xi8>, %2: tensor<512xf32>) {
//   %3 = convert %1 : tensor<1024x512xf32>
//   %4 = broadcast[1] %2 : tensor<1024x512xf32>
//   %5 = multiply %3, %4 : tensor<1024x512xf32>
//   %6 = reshape %0 : tensor<1024xf32>
//   %7 = broadcast[0] %6 : tensor<1024x512xf32>
//   %8 = multiply %5, %7 : tensor<1024x512xf32>
//   %9 = constant 0.0 : tensor<f32>
//   %10 = reshape %8 : tensor<8x128x512xf32>
//   %11 = reduce[1] %10, %9 : tensor<8x512xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   %12 = reduce[0] %11, %9 : tensor<512xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   %13 = reshape %12 : tensor<1x512xf32>
//   return %13
// }
// kernel of 8 rows
//   (%11) = reduce, reading (%0, %1, %2)
// kernel of 512 rows
//   (%12) = reduce, reading (%11)
