// A sum of two spaced paddings is a concatenation.
func.func @main(%x: tensor<3xf32>, %y: tensor<3xf32>) -> (tensor<6xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.pad %x, %zero, low = [0], high = [1], interior = [1] : (tensor<3xf32>, tensor<f32>) -> tensor<6xf32>
  %b = stablehlo.pad %y, %zero, low = [1], high = [0], interior = [1] : (tensor<3xf32>, tensor<f32>) -> tensor<6xf32>
  %c = stablehlo.add %a, %b : tensor<6xf32>
  return %c : tensor<6xf32>
}
// ----- expected -----
// (%0: tensor<3xf32>, %1: tensor<3xf32>) {
//   %2 = constant 0.0 : tensor<f32>
//   %3 = broadcast[] %2 : tensor<3xf32>
//   %4 = add %0, %3 : tensor<3xf32>
//   %5 = reshape %4 : tensor<3x1xf32>
//   %6 = add %1, %3 : tensor<3xf32>
//   %7 = reshape %6 : tensor<3x1xf32>
//   %8 = concatenate[1] %5, %7 : tensor<3x2xf32>
//   %9 = reshape %8 : tensor<6xf32>
//   return %9
// }
