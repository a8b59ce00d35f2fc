// A sum along the rows fuses with its terms, and needs no blocks.
// target: small-cache
func.func @main(%x: tensor<64xf32>) -> (tensor<64xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<64xf32>) -> tensor<64x64xf32>
  %b = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<64xf32>) -> tensor<64x64xf32>
  %d = stablehlo.subtract %a, %b : tensor<64x64xf32>
  %e = stablehlo.cosine %d : tensor<64x64xf32>
  %rows = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<64x64xf32>, tensor<f32>) -> tensor<64xf32>
  return %rows : tensor<64xf32>
}
// ----- expected -----
// unchanged
