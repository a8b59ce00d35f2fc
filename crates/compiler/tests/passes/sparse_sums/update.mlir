// Each iteration adds to the elements that it touches.
func.func @main(%x: tensor<1024xf32>, %u: tensor<2xf32>) -> (tensor<1024xf32>) {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %start, %sum = %x) : tensor<i32>, tensor<1024xf32> cond {
    %limit = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %zeros = stablehlo.constant dense<0.0> : tensor<1024xf32>
    %term = stablehlo.dynamic_update_slice %zeros, %u, %i : (tensor<1024xf32>, tensor<2xf32>, tensor<i32>) -> tensor<1024xf32>
    %total = stablehlo.add %sum, %term : tensor<1024xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %total : tensor<i32>, tensor<1024xf32>
  }
  return %r#1 : tensor<1024xf32>
}
// ----- expected -----
// (%0: tensor<1024xf32>, %1: tensor<2xf32>) {
//   %2 = constant 0 : tensor<i32>
//   %3, %4 = while %2, %0, %1 : tensor<i32>, tensor<1024xf32>
//     (%0: tensor<i32>, %1: tensor<1024xf32>, %2: tensor<2xf32>) {
//       %3 = constant 3 : tensor<i32>
//       %4 = compare[Less] %0, %3 : tensor<i1>
//       return %4
//     }
//     (%0: tensor<i32>, %1: tensor<1024xf32>, %2: tensor<2xf32>) {
//       %3 = dynamic_slice %1, %0 : tensor<2xf32>
//       %4 = add %3, %2 : tensor<2xf32>
//       %5 = dynamic_update_slice %1, %4, %0 : tensor<1024xf32>
//       %6 = constant 1 : tensor<i32>
//       %7 = add %0, %6 : tensor<i32>
//       return %7, %5
//     }
//   return %4
// }
