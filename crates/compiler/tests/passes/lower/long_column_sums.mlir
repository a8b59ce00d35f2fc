// A long sum has a wider accumulator.
func.func @main(%x: tensor<600x64xf32>) -> (tensor<64xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<600x64xf32>, tensor<f32>) -> tensor<64xf32>
  return %s : tensor<64xf32>
}
// ----- expected -----
// routine0: kernel on grid (i0 < 64)
//   for i1 < 600
//     v2: F32 = argument1.F32[i0 + 64*i1]
//     v3: F64 = Convert(v2)
//   v4 = reduce v3 from 0.0 by (v5; v6) -> v7
//     v7: F64 = Add(v5, v6)
//   v8: F32 = Convert(v4)
//   argument0.F32[i0] = v8
