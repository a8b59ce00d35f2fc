// A large array is summed down its columns a few whole rows at a time.
func.func @main(%x: tensor<66x4096xf32>) -> (tensor<4096xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<66x4096xf32>, tensor<f32>) -> tensor<4096xf32>
  return %s : tensor<4096xf32>
}
// ----- expected -----
// routine0: kernel on grid (i0 < 8)
//   for i1 < 512
//     v1: F32 = argument1.F32[512*i0 + i1 + 262144]
//     v2: F32 = Add(v1, 0.0)
//     v3: F32 = argument1.F32[512*i0 + i1 + 266240]
//     v4: F32 = Add(v2, v3)
//     local0.F32[i1] = v4
//   serial i2 < 8
//     for i3 < 512
//       v5: F32 = argument1.F32[512*i0 + 32768*i2 + i3]
//       v6: F32 = argument1.F32[512*i0 + 32768*i2 + i3 + 4096]
//       v7: F32 = Add(v5, v6)
//       v8: F32 = argument1.F32[512*i0 + 32768*i2 + i3 + 8192]
//       v9: F32 = Add(v7, v8)
//       v10: F32 = argument1.F32[512*i0 + 32768*i2 + i3 + 12288]
//       v11: F32 = Add(v9, v10)
//       v12: F32 = argument1.F32[512*i0 + 32768*i2 + i3 + 16384]
//       v13: F32 = Add(v11, v12)
//       v14: F32 = argument1.F32[512*i0 + 32768*i2 + i3 + 20480]
//       v15: F32 = Add(v13, v14)
//       v16: F32 = argument1.F32[512*i0 + 32768*i2 + i3 + 24576]
//       v17: F32 = Add(v15, v16)
//       v18: F32 = argument1.F32[512*i0 + 32768*i2 + i3 + 28672]
//       v19: F32 = Add(v17, v18)
//       v20: F32 = local0.F32[i3]
//       v21: F32 = Add(v19, v20)
//       local0.F32[i3] = v21
//   for i4 < 512
//     v22: F32 = local0.F32[i4]
//     argument0.F32[512*i0 + i4] = v22
