// A control dependency puts the second factorization first.
func.func @main(%x: tensor<32x32xf32>, %y: tensor<32x32xf32>) -> (tensor<32x32xf32>, tensor<32x32xf32>) {
  %a = stablehlo.cholesky %x, lower = true : tensor<32x32xf32>
  %b = stablehlo.cholesky %y, lower = true : tensor<32x32xf32>
  stablehlo.custom_call @control_dep(%b, %a) {has_side_effect = true} : (tensor<32x32xf32>, tensor<32x32xf32>) -> ()
  return %a, %b : tensor<32x32xf32>, tensor<32x32xf32>
}
// ----- expected -----
// (%0: tensor<32x32xf32>, %1: tensor<32x32xf32>) {
//   %2 = cholesky[lower] %0 : tensor<32x32xf32>
//   %3 = cholesky[lower] %1 : tensor<32x32xf32>
//   custom_call["control_dep" side_effect] %3, %2
//   return %2, %3
// }
// (%3) = Cholesky factorization of tensor<32x32xf32>, reading (%1)
// (%2) = Cholesky factorization of tensor<32x32xf32>, reading (%0)
// () = custom_call, reading (%2, %3)
