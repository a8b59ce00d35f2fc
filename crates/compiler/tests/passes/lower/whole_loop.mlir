// A small loop is one kernel, with its variables in registers.
func.func @main(%x: tensor<f32>) -> (tensor<f32>) {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %start, %h = %x) : tensor<i32>, tensor<f32> cond {
    %limit = stablehlo.constant dense<1000> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %p = stablehlo.multiply %h, %h : tensor<f32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %p : tensor<i32>, tensor<f32>
  }
  return %r#1 : tensor<f32>
}
// ----- expected -----
// routine0: kernel on grid ()
//   v2: F32 = argument1.F32[0]
//   loop, v1 = 0 then v9, v3 = v2 then v8
//     v5: Bool = Less(v1, 1000)
//   while v5
//     v8: F32 = Multiply(v3, v3)
//     v9: I32 = Add(v1, 1)
//   argument0.F32[0] = v3
