// On a CPU, a small branch stays within the kernel of its loop.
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
// routine0: kernel on grid ()
//   loop, v1 = 0 then v14
//     v3: Bool = Less(v1, 9)
//   while v3
//     v6: F32 = argument1.F32[0]
//     v7: Bool = Equal(v1, 0)
//     if v7
//       v8: I32 = Greater(v1, 0)
//       v10: I32 = Lesser(v8, 262143)
//       argument0.F32[v10] = v6
//     v14: I32 = Add(v1, 1)
