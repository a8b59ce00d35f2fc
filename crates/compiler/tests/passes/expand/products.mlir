// A small product becomes a reduction, and a larger one takes the form that the library has.
func.func @main(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>, %a: tensor<16x8xbf16>, %b: tensor<12x16xbf16>) -> (tensor<2x2xf32>, tensor<8x12xbf16>) {
  %p = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
  %q = stablehlo.dot_general %a, %b, contracting_dims = [0] x [1] : (tensor<16x8xbf16>, tensor<12x16xbf16>) -> tensor<8x12xbf16>
  return %p, %q : tensor<2x2xf32>, tensor<8x12xbf16>
}
// ----- expected -----
// (%0: tensor<2x3xf32>, %1: tensor<3x2xf32>, %2: tensor<16x8xbf16>, %3: tensor<12x16xbf16>) {
//   %4 = broadcast[0, 1] %0 : tensor<2x3x2xf32>
//   %5 = broadcast[1, 2] %1 : tensor<2x3x2xf32>
//   %6 = multiply %4, %5 : tensor<2x3x2xf32>
//   %7 = constant 0.0 : tensor<f32>
//   %8 = reduce[1] %6, %7 : tensor<2x2xf32>
//     (%0: tensor<f32>, %1: tensor<f32>) {
//       %2 = add %0, %1 : tensor<f32>
//       return %2
//     }
//   %9 = transpose[1, 0] %2 : tensor<8x16xbf16>
//   %10 = transpose[1, 0] %3 : tensor<16x12xbf16>
//   %11 = dot[contracting=[1]x[0]] %9, %10 : tensor<8x12xf32>
//   %12 = convert %11 : tensor<8x12xbf16>
//   return %8, %12
// }
