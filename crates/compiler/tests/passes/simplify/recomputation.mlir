// A large array that is cheaply made from a small one stays in the loop.
// target: small-cache
func.func @main(%x: tensor<2048xf32>, %codes: tensor<2048xi8>) -> (tensor<2048xf32>) {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %start, %h = %x) : tensor<i32>, tensor<2048xf32> cond {
    %limit = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %w = stablehlo.convert %codes : (tensor<2048xi8>) -> tensor<2048xf32>
    %t = stablehlo.multiply %h, %w : tensor<2048xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %t : tensor<i32>, tensor<2048xf32>
  }
  return %r#1 : tensor<2048xf32>
}
// ----- expected -----
// (%0: tensor<2048xf32>, %1: tensor<2048xi8>) {
//   %2 = constant 0 : tensor<i32>
//   %3, %4 = while %2, %0, %1 : tensor<i32>, tensor<2048xf32>
//     (%0: tensor<i32>, %1: tensor<2048xf32>, %2: tensor<2048xi8>) {
//       %3 = constant 3 : tensor<i32>
//       %4 = compare[Less] %0, %3 : tensor<i1>
//       return %4
//     }
//     (%0: tensor<i32>, %1: tensor<2048xf32>, %2: tensor<2048xi8>) {
//       %3 = convert %2 : tensor<2048xf32>
//       %4 = multiply %1, %3 : tensor<2048xf32>
//       %5 = constant 1 : tensor<i32>
//       %6 = add %0, %5 : tensor<i32>
//       return %6, %4
//     }
//   return %4
// }
