// The product takes the rounding, the bias and GELU, so no kernel is left.
// target: gpu
module {
  func.func public @main(%arg0: tensor<64x64xbf16>, %arg1: tensor<64x64xbf16>, %arg2: tensor<64xbf16>) -> (tensor<64x64xbf16>) {
    %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<64x64xbf16>, tensor<64x64xbf16>) -> tensor<64x64xbf16>
    %1 = stablehlo.broadcast_in_dim %arg2, dims = [1] : (tensor<64xbf16>) -> tensor<1x64xbf16>
    %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x64xbf16>) -> tensor<64x64xbf16>
    %3 = stablehlo.add %0, %2 : tensor<64x64xbf16>
    %4 = stablehlo.multiply %3, %3 : tensor<64x64xbf16>
    %5 = stablehlo.multiply %4, %3 : tensor<64x64xbf16>
    %cst = stablehlo.constant dense<4.467770e-02> : tensor<bf16>
    %6 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<bf16>) -> tensor<64x64xbf16>
    %7 = stablehlo.multiply %6, %5 : tensor<64x64xbf16>
    %8 = stablehlo.add %3, %7 : tensor<64x64xbf16>
    %cst_0 = stablehlo.constant dense<7.968750e-01> : tensor<bf16>
    %9 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<bf16>) -> tensor<64x64xbf16>
    %10 = stablehlo.multiply %9, %8 : tensor<64x64xbf16>
    %11 = stablehlo.tanh %10 : tensor<64x64xbf16>
    %cst_1 = stablehlo.constant dense<1.000000e+00> : tensor<bf16>
    %12 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<bf16>) -> tensor<64x64xbf16>
    %13 = stablehlo.add %12, %11 : tensor<64x64xbf16>
    %cst_2 = stablehlo.constant dense<5.000000e-01> : tensor<bf16>
    %14 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<bf16>) -> tensor<64x64xbf16>
    %15 = stablehlo.multiply %14, %13 : tensor<64x64xbf16>
    %16 = stablehlo.multiply %3, %15 : tensor<64x64xbf16>
    return %16 : tensor<64x64xbf16>
  }
}
// ----- expected -----
// (%0: tensor<64x64xbf16>, %1: tensor<64x64xbf16>, %2: tensor<64xbf16>) {
//   %3 = dot[contracting=[1]x[0]] %0, %1 : tensor<64x64xf32>
//   %4 = convert %3 : tensor<64x64xbf16>
//   %5 = reshape %2 : tensor<1x64xbf16>
//   %6 = broadcast[0, 1] %5 : tensor<64x64xbf16>
//   %7 = add %4, %6 : tensor<64x64xbf16>
//   %8 = multiply %7, %7 : tensor<64x64xbf16>
//   %9 = multiply %8, %7 : tensor<64x64xbf16>
//   %10 = constant 0.044677734 : tensor<bf16>
//   %11 = broadcast[] %10 : tensor<64x64xbf16>
//   %12 = multiply %11, %9 : tensor<64x64xbf16>
//   %13 = add %7, %12 : tensor<64x64xbf16>
//   %14 = constant 0.796875 : tensor<bf16>
//   %15 = broadcast[] %14 : tensor<64x64xbf16>
//   %16 = multiply %15, %13 : tensor<64x64xbf16>
//   %17 = tanh %16 : tensor<64x64xbf16>
//   %18 = constant 1.0 : tensor<bf16>
//   %19 = broadcast[] %18 : tensor<64x64xbf16>
//   %20 = add %19, %17 : tensor<64x64xbf16>
//   %21 = constant 0.5 : tensor<bf16>
//   %22 = broadcast[] %21 : tensor<64x64xbf16>
//   %23 = multiply %22, %20 : tensor<64x64xbf16>
//   %24 = multiply %7, %23 : tensor<64x64xbf16>
//   return %24
// }
// (%24) = bf16 matrix product, batch [], 64x64 with strides (64, 1) by 64x64 with strides (64, 1), bias, GELU, rounded, reading (%0, %1, %2)
