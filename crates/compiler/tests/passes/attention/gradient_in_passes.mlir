// No array of the scores' shape is left, forward or backward.
// target: gpu
module {
  func.func public @main(%arg0: tensor<272x8xf32>, %arg1: tensor<272x8xf32>, %arg2: tensor<272x8xf32>, %arg3: tensor<272x8xf32>) -> (tensor<272x8xf32>, tensor<272x8xf32>, tensor<272x8xf32>) {
    %0 = stablehlo.transpose %arg1, dims = [1, 0] : (tensor<272x8xf32>) -> tensor<8x272xf32>
    %1 = stablehlo.dot_general %arg0, %0, contracting_dims = [1] x [0] : (tensor<272x8xf32>, tensor<8x272xf32>) -> tensor<272x272xf32>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %2 = stablehlo.reduce(%1 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<272x272xf32>, tensor<f32>) -> tensor<272xf32>
    %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<272xf32>
    %4 = stablehlo.maximum %3, %2 : tensor<272xf32>
    %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<272xf32>) -> tensor<272x1xf32>
    %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1] : (tensor<272x1xf32>) -> tensor<272x272xf32>
    %7 = stablehlo.subtract %1, %6 : tensor<272x272xf32>
    %8 = stablehlo.exponential %7 : tensor<272x272xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %9 = stablehlo.reduce(%8 init: %cst_1) applies stablehlo.add across dimensions = [1] : (tensor<272x272xf32>, tensor<f32>) -> tensor<272xf32>
    %10 = stablehlo.broadcast_in_dim %9, dims = [0] : (tensor<272xf32>) -> tensor<272x1xf32>
    %11 = stablehlo.broadcast_in_dim %10, dims = [0, 1] : (tensor<272x1xf32>) -> tensor<272x272xf32>
    %12 = stablehlo.divide %8, %11 : tensor<272x272xf32>
    %13 = stablehlo.dot_general %arg3, %12, contracting_dims = [0] x [0] : (tensor<272x8xf32>, tensor<272x272xf32>) -> tensor<8x272xf32>
    %14 = stablehlo.transpose %13, dims = [1, 0] : (tensor<8x272xf32>) -> tensor<272x8xf32>
    %15 = stablehlo.dot_general %arg3, %arg2, contracting_dims = [1] x [1] : (tensor<272x8xf32>, tensor<272x8xf32>) -> tensor<272x272xf32>
    %16 = stablehlo.multiply %12, %15 : tensor<272x272xf32>
    %17 = stablehlo.negate %16 : tensor<272x272xf32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %18 = stablehlo.reduce(%17 init: %cst_2) applies stablehlo.add across dimensions = [1] : (tensor<272x272xf32>, tensor<f32>) -> tensor<272xf32>
    %19 = stablehlo.reshape %18 : (tensor<272xf32>) -> tensor<272x1xf32>
    %20 = stablehlo.reshape %19 : (tensor<272x1xf32>) -> tensor<272xf32>
    %21 = stablehlo.broadcast_in_dim %20, dims = [0] : (tensor<272xf32>) -> tensor<272x272xf32>
    %22 = stablehlo.multiply %12, %21 : tensor<272x272xf32>
    %23 = stablehlo.add %16, %22 : tensor<272x272xf32>
    %24 = stablehlo.dot_general %23, %arg0, contracting_dims = [0] x [0] : (tensor<272x272xf32>, tensor<272x8xf32>) -> tensor<272x8xf32>
    %25 = stablehlo.transpose %24, dims = [1, 0] : (tensor<272x8xf32>) -> tensor<8x272xf32>
    %26 = stablehlo.dot_general %23, %0, contracting_dims = [1] x [1] : (tensor<272x272xf32>, tensor<8x272xf32>) -> tensor<272x8xf32>
    %27 = stablehlo.transpose %25, dims = [1, 0] : (tensor<8x272xf32>) -> tensor<272x8xf32>
    return %26, %27, %14 : tensor<272x8xf32>, tensor<272x8xf32>, tensor<272x8xf32>
  }
}
// ----- expected -----
// (%0: tensor<272x8xf32>, %1: tensor<272x8xf32>, %2: tensor<272x8xf32>, %3: tensor<272x8xf32>) {
//   %4, %5 = attention[[272, 272] rows=[0] column=1 summed=[] products=[[0, 1]] softmax] %0, %1 : tensor<272xf32>, tensor<272xf32>
//   %6 = constant 1.0 : tensor<f32>
//   %7 = broadcast[] %6 : tensor<272xf32>
//   %8 = divide %7, %5 : tensor<272xf32>
//   %9 = attention[[272, 272] rows=[0] column=1 summed=[] products=[[0, 1], [3, 4]]] %0, %1, %8, %3, %2, %4 : tensor<272xf32>
//   %10, %11 = attention[[272, 272] rows=[1] column=0 summed=[] products=[[0, 1], [3, 4]]] %1, %0, %8, %2, %3, %9, %4 : tensor<272x8xf32>, tensor<272x8xf32>
//   %12 = attention[[272, 272] rows=[0] column=1 summed=[] products=[[0, 1], [3, 4]]] %0, %1, %8, %3, %2, %9, %4 : tensor<272x8xf32>
//   return %12, %11, %10
// }
