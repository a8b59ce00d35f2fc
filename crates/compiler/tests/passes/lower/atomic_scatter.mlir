// With atomics, the updates of a scatter run at once.
// target: gpu
func.func @main(%x: tensor<1000xf32>, %at: tensor<500x1xi32>, %u: tensor<500xf32>) -> (tensor<1000xf32>) {
  %y = "stablehlo.scatter"(%x, %at, %u) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %both = stablehlo.add %old, %new : tensor<f32>
    stablehlo.return %both : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<1000xf32>, tensor<500x1xi32>, tensor<500xf32>) -> tensor<1000xf32>
  return %y : tensor<1000xf32>
}
// ----- expected -----
// routine0: kernel on grid (i0 < 500)
//   v1: I32 = argument1.I32[i0]
//   v3: Bool = LessUnsigned(999, v1)
//   v4: Bool = Xor(v3, 1)
//   v6: I32 = Greater(v1, 0)
//   v7: I32 = Lesser(v6, 999)
//   v8: F32 = argument2.F32[i0]
//   if v4, update argument0.F32[v7] with v8 by (v9; v10) -> v11
//     v11: F32 = Add(v9, v10)
