// Outside a loop the sum stays as written.
func.func @main(%x: tensor<1024xf32>, %u: tensor<2xf32>, %i: tensor<i32>) -> (tensor<1024xf32>) {
  %zeros = stablehlo.constant dense<0.0> : tensor<1024xf32>
  %term = stablehlo.dynamic_update_slice %zeros, %u, %i : (tensor<1024xf32>, tensor<2xf32>, tensor<i32>) -> tensor<1024xf32>
  %total = stablehlo.add %x, %term : tensor<1024xf32>
  return %total : tensor<1024xf32>
}
// ----- expected -----
// unchanged
