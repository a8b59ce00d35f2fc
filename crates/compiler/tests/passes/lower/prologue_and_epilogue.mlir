// Packed weights are widened and scaled as the product reads them, and a bias is added to each block of sums.
func.func @main(%x: tensor<32x256xf32>, %w: tensor<256x512xi4>, %scale: tensor<512xf32>, %bias: tensor<512xf32>) -> tensor<32x512xf32> {
  %wide = stablehlo.convert %w : (tensor<256x512xi4>) -> tensor<256x512xf32>
  %scales = stablehlo.broadcast_in_dim %scale, dims = [1] : (tensor<512xf32>) -> tensor<256x512xf32>
  %scaled = stablehlo.multiply %wide, %scales : tensor<256x512xf32>
  %p = stablehlo.dot_general %x, %scaled, contracting_dims = [1] x [0] : (tensor<32x256xf32>, tensor<256x512xf32>) -> tensor<32x512xf32>
  %biases = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<512xf32>) -> tensor<32x512xf32>
  %y = stablehlo.add %p, %biases : tensor<32x512xf32>
  return %y : tensor<32x512xf32>
}
// ----- expected -----
// routine0: f32 matrix product, batch [], 32x256 with strides (256, 1) by 256x512 with strides (512, 1), right prologue, epilogue
// right prologue on grid (i0 < 32, i1 < 8, i2 < 512)
//   v0: I32 = argument1.I32[512*i0 + i2]
//   v1: I32 = -4*i1 + 28
//   v2: I32 = ShiftLeft(v0, v1)
//   v4: I32 = ShiftRight(v2, 28)
//   v5: F32 = Convert(v4)
//   v6: F32 = argument2.F32[i2]
//   v7: F32 = Multiply(v5, v6)
//   argument0.F32[4096*i0 + 512*i1 + i2] = v7
// epilogue on grid (i0 < 32, i1 < 512)
//   v0: F32 = argument0.F32[512*i0 + i1]
//   v1: F32 = argument2.F32[i1]
//   v2: F32 = Add(v0, v1)
//   argument1.F32[512*i0 + i1] = v2
