// The sine leaves the loop, and the variable that never changes is no longer carried.
func.func @main(%x: tensor<4xf32>, %w: tensor<4xf32>) -> (tensor<4xf32>) {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %start, %h = %x, %v = %w) : tensor<i32>, tensor<4xf32>, tensor<4xf32> cond {
    %limit = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %s = stablehlo.sine %v : tensor<4xf32>
    %t = stablehlo.multiply %h, %s : tensor<4xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %t, %v : tensor<i32>, tensor<4xf32>, tensor<4xf32>
  }
  return %r#1 : tensor<4xf32>
}
// ----- expected -----
// (%0: tensor<4xf32>, %1: tensor<4xf32>) {
//   %2 = constant 0 : tensor<i32>
//   %3 = sin %1 : tensor<4xf32>
//   %4, %5 = while %2, %0, %3 : tensor<i32>, tensor<4xf32>
//     (%0: tensor<i32>, %1: tensor<4xf32>, %2: tensor<4xf32>) {
//       %3 = constant 3 : tensor<i32>
//       %4 = compare[Less] %0, %3 : tensor<i1>
//       return %4
//     }
//     (%0: tensor<i32>, %1: tensor<4xf32>, %2: tensor<4xf32>) {
//       %3 = multiply %1, %2 : tensor<4xf32>
//       %4 = constant 1 : tensor<i32>
//       %5 = add %0, %4 : tensor<i32>
//       return %5, %3
//     }
//   return %5
// }
