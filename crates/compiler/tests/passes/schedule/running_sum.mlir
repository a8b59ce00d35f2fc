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
