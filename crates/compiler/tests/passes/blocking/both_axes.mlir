// Sums along both axes of one array: the rows come out in blocks, and the columns are accumulated.
// target: small-cache
func.func @main(%x: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<64xf32>) -> tensor<64x64xf32>
  %b = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<64xf32>) -> tensor<64x64xf32>
  %d = stablehlo.subtract %a, %b : tensor<64x64xf32>
  %e = stablehlo.cosine %d : tensor<64x64xf32>
  %rows = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<64x64xf32>, tensor<f32>) -> tensor<64xf32>
  %columns = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<64x64xf32>, tensor<f32>) -> tensor<64xf32>
  return %rows, %columns : tensor<64xf32>, tensor<64xf32>
}
// ----- expected -----
// (%0: tensor<64xf32>) {
//   %1 = constant 0.0 : tensor<f32>
//   %2 = broadcast[0] %0 : tensor<64x64xf32>
//   %3 = broadcast[1] %0 : tensor<64x64xf32>
//   %4 = constant 0 : tensor<i64>
//   %5 = constant 0.0 : tensor<f32>
//   %6 = broadcast[] %5 : tensor<64xf32>
//   %7 = broadcast[] %1 : tensor<64xf32>
//   %8, %9, %10 = while %4, %6, %7, %0 : tensor<i64>, tensor<64xf32>, tensor<64xf32>
//     (%0: tensor<i64>, %1: tensor<64xf32>, %2: tensor<64xf32>, %3: tensor<64xf32>) {
//       %4 = constant 16 : tensor<i64>
//       %5 = compare[Less] %0, %4 : tensor<i1>
//       return %5
//     }
//     (%0: tensor<i64>, %1: tensor<64xf32>, %2: tensor<64xf32>, %8: tensor<64xf32>) {
//       %3 = constant 0 : tensor<i64>
//       %4 = constant 1 : tensor<i64>
//       %5 = constant 4 : tensor<i64>
//       %6 = multiply %0, %5 : tensor<i64>
//       %7 = add %0, %4 : tensor<i64>
//       %9 = dynamic_slice %8, %6 : tensor<4xf32>
//       %10 = broadcast[0] %9 : tensor<4x64xf32>
//       %11 = broadcast[1] %8 : tensor<4x64xf32>
//       %12 = subtract %10, %11 : tensor<4x64xf32>
//       %13 = cos %12 : tensor<4x64xf32>
//       %14 = constant 0.0 : tensor<f32>
//       %15 = reduce[1] %13, %14 : tensor<4xf32>
//         (%0: tensor<f32>, %1: tensor<f32>) {
//           %2 = add %0, %1 : tensor<f32>
//           return %2
//         }
//       %16 = reduce[0] %13, %14 : tensor<64xf32>
//         (%0: tensor<f32>, %1: tensor<f32>) {
//           %2 = add %0, %1 : tensor<f32>
//           return %2
//         }
//       %17 = dynamic_update_slice %1, %15, %6 : tensor<64xf32>
//       %18 = add %2, %16 : tensor<64xf32>
//       return %7, %17, %18
//     }
//   return %9, %10
// }
