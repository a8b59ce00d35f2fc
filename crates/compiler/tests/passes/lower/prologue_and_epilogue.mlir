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
