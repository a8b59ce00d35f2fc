// The sum moves into the branches, one of which then has nothing to do.
func.func @main(%x: tensor<1024xf32>, %at: tensor<2x1xi32>, %u: tensor<2xf32>) -> (tensor<1024xf32>) {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %start, %sum = %x) : tensor<i32>, tensor<1024xf32> cond {
    %limit = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %zeros = stablehlo.constant dense<0.0> : tensor<1024xf32>
    %term = "stablehlo.case"(%i) ({
      %s = "stablehlo.scatter"(%zeros, %at, %u) ({
      ^bb0(%old: tensor<f32>, %new: tensor<f32>):
        %both = stablehlo.add %old, %new : tensor<f32>
        stablehlo.return %both : tensor<f32>
      }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<1024xf32>, tensor<2x1xi32>, tensor<2xf32>) -> tensor<1024xf32>
      stablehlo.return %s : tensor<1024xf32>
    }, {
      stablehlo.return %zeros : tensor<1024xf32>
    }) : (tensor<i32>) -> tensor<1024xf32>
    %total = stablehlo.add %sum, %term : tensor<1024xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %total : tensor<i32>, tensor<1024xf32>
  }
  return %r#1 : tensor<1024xf32>
}
// ----- expected -----
// (%0: tensor<1024xf32>, %1: tensor<2x1xi32>, %2: tensor<2xf32>) {
//   %3 = constant 0 : tensor<i32>
//   %4, %5 = while %3, %0, %1, %2 : tensor<i32>, tensor<1024xf32>
//     (%0: tensor<i32>, %1: tensor<1024xf32>, %2: tensor<2x1xi32>, %3: tensor<2xf32>) {
//       %4 = constant 3 : tensor<i32>
//       %5 = compare[Less] %0, %4 : tensor<i1>
//       return %5
//     }
//     (%0: tensor<i32>, %1: tensor<1024xf32>, %2: tensor<2x1xi32>, %3: tensor<2xf32>) {
//       %4 = case %0, %2, %3, %1 : tensor<1024xf32>
//         (%0: tensor<2x1xi32>, %1: tensor<2xf32>, %2: tensor<1024xf32>) {
//           %3 = scatter[window=[] collapsed=[0] index_map=[0]] %2, %0, %1 : tensor<1024xf32>
//             (%0: tensor<f32>, %1: tensor<f32>) {
//               %2 = add %0, %1 : tensor<f32>
//               return %2
//             }
//           return %3
//         }
//         (%0: tensor<2x1xi32>, %1: tensor<2xf32>, %2: tensor<1024xf32>) {
//           return %2
//         }
//       %5 = constant 1 : tensor<i32>
//       %6 = add %0, %5 : tensor<i32>
//       return %6, %4
//     }
//   return %5
// }
