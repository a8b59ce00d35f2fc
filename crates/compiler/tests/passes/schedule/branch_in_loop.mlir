// An array stays where it is through a branch in a loop.
// target: gpu
func.func @main(%x: tensor<262144xf32> {jax.buffer_donor = true}, %u: tensor<1xf32>) -> (tensor<262144xf32>) {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %start, %h = %x) : tensor<i32>, tensor<262144xf32> cond {
    %limit = stablehlo.constant dense<9> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %y = "stablehlo.case"(%i) ({
      %a = stablehlo.dynamic_update_slice %h, %u, %i : (tensor<262144xf32>, tensor<1xf32>, tensor<i32>) -> tensor<262144xf32>
      stablehlo.return %a : tensor<262144xf32>
    }, {
      stablehlo.return %h : tensor<262144xf32>
    }) : (tensor<i32>) -> tensor<262144xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %y : tensor<i32>, tensor<262144xf32>
  }
  return %r#1 : tensor<262144xf32>
}
// ----- expected -----
// plan "main"
//   parameter0: tensor<262144xf32> in device
//   parameter1: tensor<1xf32> in device
//   result0: tensor<262144xf32> in device, over parameter0
//   arena0: 64 bytes in device
// steps
//     0  copy 4 bytes from constant0 to arena0+0
//     1  by arena0+0, go to one of [2, 4]
//     2  routine0(result0, arena0+0, parameter1) for line 11, column 7
//     3  go to 5
//     4  go to 5
//     5  routine1(arena0+0, arena0+0) for line 17, column 5
//     6  repeat from 1, 9 times in all
