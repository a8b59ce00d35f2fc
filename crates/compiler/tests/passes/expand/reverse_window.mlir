// Windows that reach to the end are a reverse scan. The combiner keeps its last nonzero term, so its sides are exchanged.
func.func @main(%x: tensor<12xf32>) -> tensor<12xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = "stablehlo.reduce_window"(%x, %zero) <{
    window_dimensions = array<i64: 12>, padding = dense<[[0, 11]]> : tensor<1x2xi64>
  }> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %none = stablehlo.constant dense<0.0> : tensor<f32>
    %is_none = stablehlo.compare EQ, %b, %none : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %last = stablehlo.select %is_none, %a, %b : tensor<i1>, tensor<f32>
    stablehlo.return %last : tensor<f32>
  }) : (tensor<12xf32>, tensor<f32>) -> tensor<12xf32>
  return %y : tensor<12xf32>
}
// ----- expected -----
// (%0: tensor<12xf32>) {
//   %1 = constant 0.0 : tensor<f32>
//   %2 = cumulative[0 reverse] %0, %1 : tensor<12xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = constant 0.0 : tensor<f32>
//       %3 = compare[Equal] %0, %2 : tensor<i1>
//       %4 = select %3, %1, %0 : tensor<f32>
//       return %4
//     }
//   return %2
// }
