// A swap saves the element that it needs, and copies nothing.
func.func @main(%x: tensor<262144xf32> {jax.buffer_donor = true}, %i: tensor<i32>, %j: tensor<i32>) -> (tensor<262144xf32>) {
  %a = stablehlo.dynamic_slice %x, %i, sizes = [1] : (tensor<262144xf32>, tensor<i32>) -> tensor<1xf32>
  %b = stablehlo.dynamic_slice %x, %j, sizes = [1] : (tensor<262144xf32>, tensor<i32>) -> tensor<1xf32>
  %y = stablehlo.dynamic_update_slice %x, %b, %i : (tensor<262144xf32>, tensor<1xf32>, tensor<i32>) -> tensor<262144xf32>
  %z = stablehlo.dynamic_update_slice %y, %a, %j : (tensor<262144xf32>, tensor<1xf32>, tensor<i32>) -> tensor<262144xf32>
  return %z : tensor<262144xf32>
}
// ----- expected -----
// plan "main"
//   parameter0: tensor<262144xf32> in device
//   parameter1: tensor<i32> in device
//   parameter2: tensor<i32> in device
//   result0: tensor<262144xf32> in device, over parameter0
//   arena0: 64 bytes in device
// steps
//     0  routine0(result0, arena0+0, parameter1, result0, parameter2) for line 5, column 3
//     1  routine1(result0, parameter2, arena0+0) for line 6, column 3
