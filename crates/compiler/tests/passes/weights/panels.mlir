// A matrix that a loop multiplies by is packed once, before the loop.
func.func @main(%x: tensor<16x32xf32>, %w: tensor<32x32xf32>) -> (tensor<16x32xf32>) {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %start, %h = %x) : tensor<i32>, tensor<16x32xf32> cond {
    %limit = stablehlo.constant dense<8> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %p = stablehlo.dot_general %h, %w, contracting_dims = [1] x [0] : (tensor<16x32xf32>, tensor<32x32xf32>) -> tensor<16x32xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %p : tensor<i32>, tensor<16x32xf32>
  }
  return %r#1 : tensor<16x32xf32>
}
// ----- expected -----
// (%0: tensor<16x32xf32>, %1: tensor<32x32xf32>) {
//   %2 = constant 0 : tensor<i32>
//   %3 = reshape %1 : tensor<32x2x16xf32>
//   %4 = transpose[1, 0, 2] %3 : tensor<2x32x16xf32>
//   %5, %6 = while %2, %0, %4 : tensor<i32>, tensor<16x32xf32>
//     (%0: tensor<i32>, %1: tensor<16x32xf32>, %2: tensor<2x32x16xf32>) {
//       %3 = constant 8 : tensor<i32>
//       %4 = compare[Less] %0, %3 : tensor<i1>
//       return %4
//     }
//     (%0: tensor<i32>, %1: tensor<16x32xf32>, %2: tensor<2x32x16xf32>) {
//       %3 = broadcast[1, 2] %1 : tensor<2x16x32xf32>
//       %4 = dot[contracting=[2]x[1] batch=[0]x[0]] %3, %2 : tensor<2x16x16xf32>
//       %5 = transpose[1, 0, 2] %4 : tensor<16x2x16xf32>
//       %6 = reshape %5 : tensor<16x32xf32>
//       %7 = constant 1 : tensor<i32>
//       %8 = add %0, %7 : tensor<i32>
//       return %8, %6
//     }
//   return %6
// }
