// A softmax is one kernel, which works a row at a time.
func.func @main(%x: tensor<64x4096xf32>) -> (tensor<64x4096xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %m = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [1] : (tensor<64x4096xf32>, tensor<f32>) -> tensor<64xf32>
  %mb = stablehlo.broadcast_in_dim %m, dims = [0] : (tensor<64xf32>) -> tensor<64x4096xf32>
  %d = stablehlo.subtract %x, %mb : tensor<64x4096xf32>
  %e = stablehlo.exponential %d : tensor<64x4096xf32>
  %s = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<64x4096xf32>, tensor<f32>) -> tensor<64xf32>
  %sb = stablehlo.broadcast_in_dim %s, dims = [0] : (tensor<64xf32>) -> tensor<64x4096xf32>
  %y = stablehlo.divide %e, %sb : tensor<64x4096xf32>
  return %y : tensor<64x4096xf32>
}
// ----- expected -----
// (%0: tensor<64x4096xf32>) {
//   %1 = constant 0.0 : tensor<f32>
//   %2 = reduce[1] %0, %1 : tensor<64xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = maximum %0, %1 : tensor<f32>
//       return %2
//     }
//   %3 = broadcast[0] %2 : tensor<64x4096xf32>
//   %4 = subtract %0, %3 : tensor<64x4096xf32>
//   %5 = exp %4 : tensor<64x4096xf32>
//   %6 = reduce[1] %5, %1 : tensor<64xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   %7 = broadcast[0] %6 : tensor<64x4096xf32>
//   %8 = divide %5, %7 : tensor<64x4096xf32>
//   return %8
// }
// kernel of 64 rows
//   (%2) = reduce, reading (%0)
//   (%5) = exp, reading (%0, %2)
//   (%6) = reduce, reading (%5)
//   (%8) = divide, reading (%5, %6)
