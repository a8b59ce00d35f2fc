// A reader that the program puts after an update runs before it, which spares a copy.
func.func @main(%x: tensor<32x32xf32> {jax.buffer_donor = true}, %u: tensor<1x1xf32>, %i: tensor<i32>) -> (tensor<32x32xf32>, tensor<32x32xf32>) {
  %y = stablehlo.dynamic_update_slice %x, %u, %i, %i : (tensor<32x32xf32>, tensor<1x1xf32>, tensor<i32>, tensor<i32>) -> tensor<32x32xf32>
  %c = stablehlo.cholesky %x, lower = true : tensor<32x32xf32>
  return %y, %c : tensor<32x32xf32>, tensor<32x32xf32>
}
// ----- expected -----
// plan "main"
//   parameter0: tensor<32x32xf32> in device
//   parameter1: tensor<1x1xf32> in device
//   parameter2: tensor<i32> in device
//   result0: tensor<32x32xf32> in device, over parameter0
//   result1: tensor<32x32xf32> in device
//   arena0: 0 bytes in device
// steps
//     0  routine0(result0, result1) for line 4, column 3
//     1  routine1(result0, parameter2, parameter1) for line 3, column 3
