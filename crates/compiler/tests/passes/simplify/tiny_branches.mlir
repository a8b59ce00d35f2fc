// Tiny branches both run, so that the work around them can fuse.
func.func @main(%i: tensor<i32>, %x: tensor<2xf32>) -> (tensor<2xf32>) {
  %y = "stablehlo.case"(%i) ({
    %a = stablehlo.negate %x : tensor<2xf32>
    stablehlo.return %a : tensor<2xf32>
  }, {
    stablehlo.return %x : tensor<2xf32>
  }) : (tensor<i32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
// ----- expected -----
// (%0: tensor<i32>, %1: tensor<2xf32>) {
//   %2 = constant 0 : tensor<i32>
//   %3 = compare[Equal] %0, %2 : tensor<i1>
//   %4 = negate %1 : tensor<2xf32>
//   %5 = broadcast[] %3 : tensor<2xi1>
//   %6 = select %5, %4, %1 : tensor<2xf32>
//   return %6
// }
