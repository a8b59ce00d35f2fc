// Adding zero turns -0 into +0, so it stays.
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %count, %y = stablehlo.while(%i = %start, %a = %x) : tensor<i32>, tensor<1024xf32> cond {
    %limit = stablehlo.constant dense<3> : tensor<i32>
    %goes_on = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %zeros = stablehlo.constant dense<0.0> : tensor<1024xf32>
    %negated = stablehlo.negate %a : tensor<1024xf32>
    %cleared = stablehlo.add %negated, %zeros : tensor<1024xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %cleared : tensor<i32>, tensor<1024xf32>
  }
  return %y : tensor<1024xf32>
}
// ----- expected -----
// unchanged
