// Moves become index arithmetic.
func.func @main(%x: tensor<6x100xf32>, %y: tensor<50xf32>) -> (tensor<3x50xf32>) {
  %a = stablehlo.slice %x [1:6:2, 10:60] : (tensor<6x100xf32>) -> tensor<3x50xf32>
  %b = stablehlo.reverse %a, dims = [0] : tensor<3x50xf32>
  %c = stablehlo.broadcast_in_dim %y, dims = [1] : (tensor<50xf32>) -> tensor<3x50xf32>
  %d = stablehlo.add %b, %c : tensor<3x50xf32>
  return %d : tensor<3x50xf32>
}
// ----- expected -----
// routine0: kernel on grid (i0 < 3, i1 < 50)
//   v0: F32 = argument1.F32[-200*i0 + i1 + 510]
//   v1: F32 = argument2.F32[i1]
//   v2: F32 = Add(v0, v1)
//   argument0.F32[50*i0 + i1] = v2
