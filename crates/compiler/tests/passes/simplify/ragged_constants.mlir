// The evaluator folds both forms of a ragged product. The last row, and the last term, are in no group.
func.func @main() -> (tensor<4x1xf32>, tensor<2x1x1xf32>) {
  %x = stablehlo.constant dense<[[1.0], [2.0], [3.0], [4.0]]> : tensor<4x1xf32>
  %weights = stablehlo.constant dense<[[[10.0]], [[100.0]]]> : tensor<2x1x1xf32>
  %sizes = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %row = stablehlo.reshape %x : (tensor<4x1xf32>) -> tensor<1x4xf32>
  %rows = stablehlo.composite "tenon.ragged_dot" %x, %weights, %sizes {decomposition = @by_rows} : (tensor<4x1xf32>, tensor<2x1x1xf32>, tensor<2xi32>) -> tensor<4x1xf32>
  %terms = stablehlo.composite "tenon.ragged_dot" %row, %x, %sizes {decomposition = @by_terms} : (tensor<1x4xf32>, tensor<4x1xf32>, tensor<2xi32>) -> tensor<2x1x1xf32>
  return %rows, %terms : tensor<4x1xf32>, tensor<2x1x1xf32>
}
func.func private @by_rows(tensor<4x1xf32>, tensor<2x1x1xf32>, tensor<2xi32>) -> tensor<4x1xf32>
func.func private @by_terms(tensor<1x4xf32>, tensor<4x1xf32>, tensor<2xi32>) -> tensor<2x1x1xf32>
// ----- expected -----
// () {
//   %0 = constant [10.0, 200.0, 300.0, 0.0] : tensor<4x1xf32>
//   %1 = constant [1.0, 13.0] : tensor<2x1x1xf32>
//   return %0, %1
// }
