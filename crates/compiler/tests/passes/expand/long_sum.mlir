// A long sum is split, so that its parts can run in parallel.
func.func @main(%x: tensor<65536xf32>) -> (tensor<f32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<65536xf32>, tensor<f32>) -> tensor<f32>
  return %s : tensor<f32>
}
// ----- expected -----
// (%0: tensor<65536xf32>) {
//   %1 = constant 0.0 : tensor<f32>
//   %2 = reshape %0 : tensor<64x1024xf32>
//   %3 = reduce[1] %2, %1 : tensor<64xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   %4 = reduce[0] %3, %1 : tensor<f32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   return %4
// }
