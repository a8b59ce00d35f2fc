// Each factor is used up before the next is made, although the program makes all three first.
func.func @main(%x: tensor<512x512xf32>, %y: tensor<512x512xf32>, %z: tensor<512x512xf32>) -> (tensor<512xf32>, tensor<512xf32>, tensor<512xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.cholesky %x, lower = true : tensor<512x512xf32>
  %b = stablehlo.cholesky %y, lower = true : tensor<512x512xf32>
  %c = stablehlo.cholesky %z, lower = true : tensor<512x512xf32>
  %p = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<512x512xf32>, tensor<f32>) -> tensor<512xf32>
  %q = stablehlo.reduce(%b init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<512x512xf32>, tensor<f32>) -> tensor<512xf32>
  %r = stablehlo.reduce(%c init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<512x512xf32>, tensor<f32>) -> tensor<512xf32>
  return %p, %q, %r : tensor<512xf32>, tensor<512xf32>, tensor<512xf32>
}
// ----- expected -----
// plan "main"
//   parameter0: tensor<512x512xf32> in device
//   parameter1: tensor<512x512xf32> in device
//   parameter2: tensor<512x512xf32> in device
//   result0: tensor<512xf32> in device
//   result1: tensor<512xf32> in device
//   result2: tensor<512xf32> in device
//   arena0: 1048576 bytes in device
// steps
//     0  routine0(parameter0, arena0+0) for line 4, column 3
//     1  routine1(result0, arena0+0) for line 7, column 3
//     2  routine0(parameter1, arena0+0) for line 5, column 3
//     3  routine1(result1, arena0+0) for line 8, column 3
//     4  routine0(parameter2, arena0+0) for line 6, column 3
//     5  routine1(result2, arena0+0) for line 9, column 3
