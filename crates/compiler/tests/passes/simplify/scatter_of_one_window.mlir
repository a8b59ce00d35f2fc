// A scatter to one known place is an update of a slice.
func.func @main(%x: tensor<8xf32>, %u: tensor<3xf32>) -> (tensor<8xf32>) {
  %at = stablehlo.constant dense<2> : tensor<1xi32>
  %y = "stablehlo.scatter"(%x, %at, %u) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %both = stablehlo.add %old, %new : tensor<f32>
    stablehlo.return %both : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], scatter_dims_to_operand_dims = [0]>} : (tensor<8xf32>, tensor<1xi32>, tensor<3xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
// ----- expected -----
// (%0: tensor<8xf32>, %1: tensor<3xf32>) {
//   %2 = slice[2:5] %0 : tensor<3xf32>
//   %3 = add %2, %1 : tensor<3xf32>
//   %4 = constant 2 : tensor<i64>
//   %5 = dynamic_update_slice %0, %3, %4 : tensor<8xf32>
//   return %5
// }
