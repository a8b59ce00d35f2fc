// A loop adds each product to its sum in place, and tells the backend which operand stays the same.
func.func @main(%x: tensor<64x64xf32>, %w: tensor<64x128xf32>, %sum: tensor<64x128xf32>) -> tensor<64x128xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %h = %x, %total = %sum) : tensor<i32>, tensor<64x64xf32>, tensor<64x128xf32>
  cond {
    %end = stablehlo.constant dense<10> : tensor<i32>
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %t = stablehlo.tanh %h : tensor<64x64xf32>
    %p = stablehlo.dot_general %t, %w, contracting_dims = [1] x [0] : (tensor<64x64xf32>, tensor<64x128xf32>) -> tensor<64x128xf32>
    %added = stablehlo.add %total, %p : tensor<64x128xf32>
    stablehlo.return %next, %t, %added : tensor<i32>, tensor<64x64xf32>, tensor<64x128xf32>
  }
  return %r#2 : tensor<64x128xf32>
}
// ----- expected -----
// plan "main"
//   parameter0: tensor<64x64xf32> in device
//   parameter1: tensor<64x128xf32> in device
//   parameter2: tensor<64x128xf32> in device
//   result0: tensor<64x128xf32> in device
//   arena0: 16448 bytes in device
// steps
//     0  copy 4 bytes from constant0 to arena0+0
//     1  copy 16384 bytes from parameter0 to arena0+64
//     2  copy 32768 bytes from parameter2 to result0
//     3  routine0(arena0+0, arena0+64, arena0+0, arena0+64) for line 12, column 5
//     4  routine1(arena0+64, parameter1, result0, result0) for line 13, column 5
//     5  repeat from 3, 10 times in all
