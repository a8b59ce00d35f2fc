// What the equal blocks leave over follows the loop.
// target: small-cache
func.func @main(%x: tensor<67xf32>) -> (tensor<67xf32>, tensor<67xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<67xf32>) -> tensor<67x67xf32>
  %b = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<67xf32>) -> tensor<67x67xf32>
  %d = stablehlo.subtract %a, %b : tensor<67x67xf32>
  %e = stablehlo.cosine %d : tensor<67x67xf32>
  %rows = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<67x67xf32>, tensor<f32>) -> tensor<67xf32>
  %columns = stablehlo.reduce(%e init: %zero) applies stablehlo.maximum across dimensions = [0] : (tensor<67x67xf32>, tensor<f32>) -> tensor<67xf32>
  return %rows, %columns : tensor<67xf32>, tensor<67xf32>
}
// ----- expected -----
// (%0: tensor<67xf32>) {
//   %1 = constant 0.0 : tensor<f32>
//   %2 = broadcast[0] %0 : tensor<67x67xf32>
//   %3 = broadcast[1] %0 : tensor<67x67xf32>
//   %4 = constant 0 : tensor<i64>
//   %5 = constant 0.0 : tensor<f32>
//   %6 = broadcast[] %5 : tensor<67xf32>
//   %7 = broadcast[] %1 : tensor<67xf32>
//   %8, %9, %10 = while %4, %6, %7, %0 : tensor<i64>, tensor<67xf32>, tensor<67xf32>
//     (%0: tensor<i64>, %1: tensor<67xf32>, %2: tensor<67xf32>, %3: tensor<67xf32>) {
//       %4 = constant 22 : tensor<i64>
//       %5 = compare[Less] %0, %4 : tensor<i1>
//       return %5
//     }
//     (%0: tensor<i64>, %1: tensor<67xf32>, %2: tensor<67xf32>, %8: tensor<67xf32>) {
//       %3 = constant 0 : tensor<i64>
//       %4 = constant 1 : tensor<i64>
//       %5 = constant 3 : tensor<i64>
//       %6 = multiply %0, %5 : tensor<i64>
//       %7 = add %0, %4 : tensor<i64>
//       %9 = dynamic_slice %8, %6 : tensor<3xf32>
//       %10 = broadcast[0] %9 : tensor<3x67xf32>
//       %11 = broadcast[1] %8 : tensor<3x67xf32>
//       %12 = subtract %10, %11 : tensor<3x67xf32>
//       %13 = cos %12 : tensor<3x67xf32>
//       %14 = constant 0.0 : tensor<f32>
//       %15 = reduce[1] %13, %14 : tensor<3xf32>
//         (%0: tensor<f32>, %1: tensor<f32>) {
//           %2 = add %0, %1 : tensor<f32>
//           return %2
//         }
//       %16 = reduce[0] %13, %14 : tensor<67xf32>
//         (%0: tensor<f32>, %1: tensor<f32>) {
//           %2 = maximum %0, %1 : tensor<f32>
//           return %2
//         }
//       %17 = dynamic_update_slice %1, %15, %6 : tensor<67xf32>
//       %18 = maximum %2, %16 : tensor<67xf32>
//       return %7, %17, %18
//     }
//   %11 = constant 0 : tensor<i64>
//   %12 = constant 1 : tensor<i64>
//   %13 = constant 3 : tensor<i64>
//   %14 = multiply %8, %13 : tensor<i64>
//   %15 = add %8, %12 : tensor<i64>
//   %16 = dynamic_slice %0, %14 : tensor<1xf32>
//   %17 = broadcast[0] %16 : tensor<1x67xf32>
//   %18 = broadcast[1] %0 : tensor<1x67xf32>
//   %19 = subtract %17, %18 : tensor<1x67xf32>
//   %20 = cos %19 : tensor<1x67xf32>
//   %21 = constant 0.0 : tensor<f32>
//   %22 = reduce[1] %20, %21 : tensor<1xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   %23 = reduce[0] %20, %21 : tensor<67xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = maximum %0, %1 : tensor<f32>
//       return %2
//     }
//   %24 = dynamic_update_slice %9, %22, %14 : tensor<67xf32>
//   %25 = maximum %10, %23 : tensor<67xf32>
//   return %24, %25
// }
