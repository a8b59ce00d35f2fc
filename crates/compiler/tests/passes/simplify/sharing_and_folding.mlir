// Equal instructions are shared, constants are folded, and unused work goes.
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>) {
  %a = stablehlo.sine %x : tensor<2xf32>
  %b = stablehlo.sine %x : tensor<2xf32>
  %unused = stablehlo.cosine %x : tensor<2xf32>
  %c = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %d = stablehlo.multiply %c, %c : tensor<2xf32>
  %e = stablehlo.add %a, %b : tensor<2xf32>
  %f = stablehlo.add %e, %d : tensor<2xf32>
  return %f : tensor<2xf32>
}
// ----- expected -----
// (%0: tensor<2xf32>) {
//   %1 = sin %0 : tensor<2xf32>
//   %2 = constant [1.0, 4.0] : tensor<2xf32>
//   %3 = add %1, %1 : tensor<2xf32>
//   %4 = add %3, %2 : tensor<2xf32>
//   return %4
// }
