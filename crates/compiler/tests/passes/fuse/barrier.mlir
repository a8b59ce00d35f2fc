// What reads one result of a barrier waits for all of its operands.
func.func @main(%x: tensor<32x32xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<32x32xf32>) {
  %s = stablehlo.sine %y : tensor<4xf32>
  %a = stablehlo.cholesky %x, lower = true : tensor<32x32xf32>
  %b:2 = stablehlo.optimization_barrier %s, %a : tensor<4xf32>, tensor<32x32xf32>
  %t = stablehlo.cosine %b#0 : tensor<4xf32>
  return %t, %b#1 : tensor<4xf32>, tensor<32x32xf32>
}
// ----- expected -----
// (%0: tensor<32x32xf32>, %1: tensor<4xf32>) {
//   %2 = sin %1 : tensor<4xf32>
//   %3 = cholesky[lower] %0 : tensor<32x32xf32>
//   %4, %5 = barrier %2, %3 : tensor<4xf32>, tensor<32x32xf32>
//   %6 = cos %4 : tensor<4xf32>
//   return %6, %5
// }
// kernel of 4 rows
//   (%2) = sin, reading (%1)
// (%3) = Cholesky factorization of tensor<32x32xf32>, reading (%0)
// kernel of 4 rows
//   (%6) = cos, reading (%2)
