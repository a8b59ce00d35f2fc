// The padding of a window becomes an operation of its own.
func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {window_dimensions = array<i64: 3>, padding = dense<1> : tensor<1x2xi64>} : (tensor<8xf32>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
// ----- expected -----
// (%0: tensor<8xf32>) {
//   %1 = constant 0.0 : tensor<f32>
//   %2 = pad[1:1] %0, %1 : tensor<10xf32>
//   %3 = reduce_window[3] %2, %1 : tensor<8xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   return %3
// }
