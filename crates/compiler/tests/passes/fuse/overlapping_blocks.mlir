// The blocks overlap, so the iterations keep their order.
func.func @main(%x: tensor<32x16xf32>, %w: tensor<16x24xf32>) -> tensor<32x24xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %empty = stablehlo.constant dense<0.0> : tensor<32x24xf32>
  %count, %y = stablehlo.while(%i = %zero, %out = %empty) : tensor<i32>, tensor<32x24xf32> cond {
    %limit = stablehlo.constant dense<4> : tensor<i32>
    %goes_on = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %step = stablehlo.constant dense<7> : tensor<i32>
    %start = stablehlo.multiply %i, %step : tensor<i32>
    %rows = stablehlo.dynamic_slice %x, %start, %zero, sizes = [8, 16]
      : (tensor<32x16xf32>, tensor<i32>, tensor<i32>) -> tensor<8x16xf32>
    %product = stablehlo.dot_general %rows, %w, contracting_dims = [1] x [0]
      : (tensor<8x16xf32>, tensor<16x24xf32>) -> tensor<8x24xf32>
    %updated = stablehlo.dynamic_update_slice %out, %product, %start, %zero
      : (tensor<32x24xf32>, tensor<8x24xf32>, tensor<i32>, tensor<i32>) -> tensor<32x24xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %updated : tensor<i32>, tensor<32x24xf32>
  }
  return %y : tensor<32x24xf32>
}
