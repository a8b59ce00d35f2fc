// A large matrix that only products transpose is not copied before the loop, since they read it through strides.
// target: small-cache
func.func @main(%x: tensor<2x8xf32>, %w: tensor<8x8xf32>) -> tensor<2x8xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %h = %x) : tensor<i32>, tensor<2x8xf32>
  cond {
    %end = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
    %p = stablehlo.dot_general %h, %t, contracting_dims = [1] x [0] : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
    stablehlo.return %next, %p : tensor<i32>, tensor<2x8xf32>
  }
  return %r#1 : tensor<2x8xf32>
}
// ----- expected -----
// (%0: tensor<2x8xf32>, %1: tensor<8x8xf32>) {
//   %2 = constant 0 : tensor<i32>
//   %3, %4 = while %2, %0, %1 : tensor<i32>, tensor<2x8xf32>
//     (%0: tensor<i32>, %1: tensor<2x8xf32>, %2: tensor<8x8xf32>) {
//       %3 = constant 3 : tensor<i32>
//       %4 = compare[Less] %0, %3 : tensor<i1>
//       return %4
//     }
//     (%0: tensor<i32>, %1: tensor<2x8xf32>, %2: tensor<8x8xf32>) {
//       %3 = constant 1 : tensor<i32>
//       %4 = add %0, %3 : tensor<i32>
//       %5 = transpose[1, 0] %2 : tensor<8x8xf32>
//       %6 = dot[contracting=[1]x[0]] %1, %5 : tensor<2x8xf32>
//       return %4, %6
//     }
//   return %4
// }
