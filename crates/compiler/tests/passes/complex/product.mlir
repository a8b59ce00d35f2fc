// Complex arrays become pairs of real ones.
func.func @main(%x: tensor<2xcomplex<f32>>, %y: tensor<2xcomplex<f32>>) -> (tensor<2xf32>) {
  %p = stablehlo.multiply %x, %y : tensor<2xcomplex<f32>>
  %r = stablehlo.real %p : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}
// ----- expected -----
// (%0: tensor<2xcomplex<f32>>, %1: tensor<2xcomplex<f32>>) {
//   %2 = bitcast %0 : tensor<2x2xf32>
//   %3 = slice[0:2, 0:1] %2 : tensor<2x1xf32>
//   %4 = reshape %3 : tensor<2xf32>
//   %5 = bitcast %0 : tensor<2x2xf32>
//   %6 = slice[0:2, 1:2] %5 : tensor<2x1xf32>
//   %7 = reshape %6 : tensor<2xf32>
//   %8 = bitcast %1 : tensor<2x2xf32>
//   %9 = slice[0:2, 0:1] %8 : tensor<2x1xf32>
//   %10 = reshape %9 : tensor<2xf32>
//   %11 = bitcast %1 : tensor<2x2xf32>
//   %12 = slice[0:2, 1:2] %11 : tensor<2x1xf32>
//   %13 = reshape %12 : tensor<2xf32>
//   %14 = multiply %4, %10 : tensor<2xf32>
//   %15 = multiply %7, %13 : tensor<2xf32>
//   %16 = subtract %14, %15 : tensor<2xf32>
//   %17 = multiply %4, %13 : tensor<2xf32>
//   %18 = multiply %7, %10 : tensor<2xf32>
//   %19 = add %17, %18 : tensor<2xf32>
//   %20 = reshape %16 : tensor<2x1xf32>
//   %21 = reshape %19 : tensor<2x1xf32>
//   %22 = concatenate[1] %20, %21 : tensor<2x2xf32>
//   %23 = bitcast %22 : tensor<2xcomplex<f32>>
//   return %16
// }
