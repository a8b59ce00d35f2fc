// A sort becomes one of integer keys along the last dimension.
func.func @main(%x: tensor<40x2xf32>) -> (tensor<40x2xf32>) {
  %y = "stablehlo.sort"(%x) ({
  ^bb0(%left: tensor<f32>, %right: tensor<f32>):
    %less = stablehlo.compare LT, %left, %right, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<40x2xf32>) -> tensor<40x2xf32>
  return %y : tensor<40x2xf32>
}
// ----- expected -----
// (%0: tensor<40x2xf32>) {
//   %1 = bitcast %0 : tensor<40x2xui32>
//   %2 = constant 31 : tensor<ui32>
//   %3 = broadcast[] %2 : tensor<40x2xui32>
//   %4 = shift_right_arithmetic %1, %3 : tensor<40x2xui32>
//   %5 = constant 2147483648 : tensor<ui32>
//   %6 = broadcast[] %5 : tensor<40x2xui32>
//   %7 = or %4, %6 : tensor<40x2xui32>
//   %8 = xor %1, %7 : tensor<40x2xui32>
//   %9 = transpose[1, 0] %8 : tensor<2x40xui32>
//   %10 = transpose[1, 0] %0 : tensor<2x40xf32>
//   %11, %12 = sort[1] %9, %10 : tensor<2x40xui32>, tensor<2x40xf32>
//     (%0: tensor<ui32>, %1: tensor<ui32>, %2: tensor<f32>, %3: tensor<f32>) {
//       %4 = compare[Less] %0, %1 : tensor<i1>
//       return %4
//     }
//   %13 = transpose[1, 0] %12 : tensor<40x2xf32>
//   return %13
// }
