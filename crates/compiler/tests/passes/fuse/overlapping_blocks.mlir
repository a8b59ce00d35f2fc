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
// ----- expected -----
// (%0: tensor<32x16xf32>, %1: tensor<16x24xf32>) {
//   %2 = constant 0 : tensor<i32>
//   %3 = constant 0.0 : tensor<f32>
//   %4 = broadcast[] %3 : tensor<32x24xf32>
//   %5, %6 = while %2, %4, %0, %1 : tensor<i32>, tensor<32x24xf32>
//     (%0: tensor<i32>, %1: tensor<32x24xf32>, %2: tensor<32x16xf32>, %3: tensor<16x24xf32>) {
//       %4 = constant 4 : tensor<i32>
//       %5 = compare[Less] %0, %4 : tensor<i1>
//       return %5
//     }
//     (%0: tensor<i32>, %1: tensor<32x24xf32>, %2: tensor<32x16xf32>, %3: tensor<16x24xf32>) {
//       %4 = constant 1 : tensor<i32>
//       %5 = constant 7 : tensor<i32>
//       %6 = multiply %0, %5 : tensor<i32>
//       %7 = constant 0 : tensor<i32>
//       %8 = dynamic_slice %2, %6, %7 : tensor<8x16xf32>
//       %9 = dot[contracting=[1]x[0]] %8, %3 : tensor<8x24xf32>
//       %10 = dynamic_update_slice %1, %9, %6, %7 : tensor<32x24xf32>
//       %11 = add %0, %4 : tensor<i32>
//       return %11, %10
//     }
//   return %6
// }
// kernel of 768 rows
//   (%4) = broadcast, reading ()
// (%5, %6) = while, reading (%0, %1, %2, %4), over %2, over %4
//   function 0
//     kernel of 1 rows
//       (%5) = compare, reading (%0)
//   function 1
//     kernel of 1 rows
//       (%6) = multiply, reading (%0)
//       (%11) = add, reading (%0)
//     (%9) = f32 matrix product, batch [], 8x16 with strides (16, 1) by 16x24 with strides (24, 1), left moved in steps of 16, reading (%2, %3, %6)
//     kernel of 192 rows
//       (%10) = dynamic_update_slice, reading (%1, %6, %9), over %1
