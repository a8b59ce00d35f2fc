// A tiny factorization is written out.
func.func @main(%x: tensor<1x1xf32>) -> (tensor<1x1xf32>) {
  %y = stablehlo.cholesky %x, lower = true : tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}
// ----- expected -----
// (%0: tensor<1x1xf32>) {
//   %1 = sqrt %0 : tensor<1x1xf32>
//   %2 = constant 0.0 : tensor<f32>
//   %3 = broadcast[] %2 : tensor<1x1xf32>
//   %4 = compare[Greater] %0, %3 : tensor<1x1xi1>
//   %5 = constant NaN : tensor<f32>
//   %6 = broadcast[] %5 : tensor<1x1xf32>
//   %7 = select %4, %1, %6 : tensor<1x1xf32>
//   return %7
// }
