// Identities go. The sum with +0 stays, since it clears the sign of -0.
func.func @main(%x: tensor<4xf32>, %n: tensor<4xi32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xi32>) {
  %one = stablehlo.constant dense<1.0> : tensor<4xf32>
  %two = stablehlo.constant dense<2.0> : tensor<4xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<4xf32>
  %minus_zero = stablehlo.constant dense<-0.0> : tensor<4xf32>
  %true = stablehlo.constant dense<true> : tensor<4xi1>
  %least = stablehlo.constant dense<-2147483648> : tensor<4xi32>
  %a = stablehlo.multiply %one, %x : tensor<4xf32>
  %b = stablehlo.add %a, %minus_zero : tensor<4xf32>
  %c = stablehlo.subtract %b, %zero : tensor<4xf32>
  %d = stablehlo.divide %c, %one : tensor<4xf32>
  %e = stablehlo.select %true, %d, %one : tensor<4xi1>, tensor<4xf32>
  %f = stablehlo.convert %e : tensor<4xf32>
  %square = stablehlo.power %f, %two : tensor<4xf32>
  %kept = stablehlo.add %f, %zero : tensor<4xf32>
  %m = stablehlo.maximum %least, %n : tensor<4xi32>
  return %square, %kept, %m : tensor<4xf32>, tensor<4xf32>, tensor<4xi32>
}
// ----- expected -----
// (%0: tensor<4xf32>, %1: tensor<4xi32>) {
//   %2 = constant 0.0 : tensor<f32>
//   %3 = broadcast[] %2 : tensor<4xf32>
//   %4 = multiply %0, %0 : tensor<4xf32>
//   %5 = add %0, %3 : tensor<4xf32>
//   return %4, %5, %1
// }
