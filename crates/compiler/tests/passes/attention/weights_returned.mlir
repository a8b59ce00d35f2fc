// The program returns the weights, so tiling would only compute them twice.
// target: small-cache
func.func @main(%q: tensor<16x4xf32>, %k: tensor<24x4xf32>, %v: tensor<24x3xf32>)
    -> (tensor<16x3xf32>, tensor<16x24xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %products = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1]
    : (tensor<16x4xf32>, tensor<24x4xf32>) -> tensor<16x24xf32>
  %query = stablehlo.iota dim = 0 : tensor<16x24xi32>
  %key = stablehlo.iota dim = 1 : tensor<16x24xi32>
  %mask = stablehlo.compare LE, %key, %query : (tensor<16x24xi32>, tensor<16x24xi32>) -> tensor<16x24xi1>
  %lows = stablehlo.broadcast_in_dim %low, dims = [] : (tensor<f32>) -> tensor<16x24xf32>
  %scores = stablehlo.select %mask, %products, %lows : tensor<16x24xi1>, tensor<16x24xf32>
  %max = stablehlo.reduce(%scores init: %low) applies stablehlo.maximum across dimensions = [1]
    : (tensor<16x24xf32>, tensor<f32>) -> tensor<16xf32>
  %maxes = stablehlo.broadcast_in_dim %max, dims = [0] : (tensor<16xf32>) -> tensor<16x24xf32>
  %shifted = stablehlo.subtract %scores, %maxes : tensor<16x24xf32>
  %exp = stablehlo.exponential %shifted : tensor<16x24xf32>
  %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<16x24xf32>, tensor<f32>) -> tensor<16xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<16xf32>) -> tensor<16x24xf32>
  %weights = stablehlo.divide %exp, %sums : tensor<16x24xf32>
  %output = stablehlo.dot_general %weights, %v, contracting_dims = [1] x [0]
    : (tensor<16x24xf32>, tensor<24x3xf32>) -> tensor<16x3xf32>
  return %output, %weights : tensor<16x3xf32>, tensor<16x24xf32>
}
// ----- expected -----
// unchanged
