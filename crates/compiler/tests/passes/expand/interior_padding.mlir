// With thread blocks, interior padding becomes padding at an edge, which writes each element once.
// target: gpu
func.func @main(%x: tensor<16384xf32>) -> (tensor<32767xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.pad %x, %zero, low = [0], high = [0], interior = [1] : (tensor<16384xf32>, tensor<f32>) -> tensor<32767xf32>
  return %y : tensor<32767xf32>
}
// ----- expected -----
// (%0: tensor<16384xf32>) {
//   %1 = constant 0.0 : tensor<f32>
//   %2 = reshape %0 : tensor<16384x1xf32>
//   %3 = pad[0:0, 0:1] %2, %1 : tensor<16384x2xf32>
//   %4 = reshape %3 : tensor<32768xf32>
//   %5 = pad[0:-1] %4, %1 : tensor<32767xf32>
//   return %5
// }
