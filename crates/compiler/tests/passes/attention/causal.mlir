// Causal attention becomes a loop over blocks of queries, around one over blocks of keys that skips the masked ones.
// target: small-cache
func.func @main(%q: tensor<16x4xf32>, %k: tensor<24x4xf32>, %v: tensor<24x3xf32>) -> tensor<16x3xf32> {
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
  return %output : tensor<16x3xf32>
}
// ----- expected -----
// (%0: tensor<16x4xf32>, %1: tensor<24x4xf32>, %2: tensor<24x3xf32>) {
//   %3 = constant 0.0 : tensor<f32>
//   %4 = broadcast[] %3 : tensor<16x3xf32>
//   %5 = constant 0 : tensor<i32>
//   %6, %7 = while %5, %4, %0, %1, %2 : tensor<i32>, tensor<16x3xf32>
//     (%0: tensor<i32>, %1: tensor<16x3xf32>, %2: tensor<16x4xf32>, %3: tensor<24x4xf32>, %4: tensor<24x3xf32>) {
//       %5 = constant 4 : tensor<i32>
//       %6 = compare[Less] %0, %5 : tensor<i1>
//       return %6
//     }
//     (%0: tensor<i32>, %1: tensor<16x3xf32>, %2: tensor<16x4xf32>, %3: tensor<24x4xf32>, %4: tensor<24x3xf32>) {
//       %5 = constant 0 : tensor<i32>
//       %6 = constant 1 : tensor<i32>
//       %7 = constant 4 : tensor<i32>
//       %8 = remainder %0, %7 : tensor<i32>
//       %9 = multiply %8, %7 : tensor<i32>
//       %10 = constant -3.4028235e38 : tensor<f32>
//       %11 = broadcast[] %10 : tensor<4xf32>
//       %12 = constant 0.0 : tensor<f32>
//       %13 = broadcast[] %12 : tensor<4xf32>
//       %14 = broadcast[] %12 : tensor<4x3xf32>
//       %15 = constant 8 : tensor<i32>
//       %16 = divide %9, %15 : tensor<i32>
//       %17, %18, %19, %20 = while %5, %11, %13, %14, %9, %2, %3, %4, %16 : tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<4x3xf32>
//         (%0: tensor<i32>, %1: tensor<4xf32>, %2: tensor<4xf32>, %3: tensor<4x3xf32>, %4: tensor<i32>, %5: tensor<16x4xf32>, %6: tensor<24x4xf32>, %7: tensor<24x3xf32>, %8: tensor<i32>) {
//           %9 = constant 3 : tensor<i32>
//           %10 = compare[Less] %0, %9 : tensor<i1>
//           return %10
//         }
//         (%0: tensor<i32>, %1: tensor<4xf32>, %2: tensor<4xf32>, %3: tensor<4x3xf32>, %4: tensor<i32>, %5: tensor<16x4xf32>, %6: tensor<24x4xf32>, %7: tensor<24x3xf32>, %8: tensor<i32>) {
//           %9 = constant 8 : tensor<i32>
//           %10 = add %0, %8 : tensor<i32>
//           %11 = constant 3 : tensor<i32>
//           %12 = remainder %10, %11 : tensor<i32>
//           %13 = multiply %12, %9 : tensor<i32>
//           %14 = broadcast[] %13 : tensor<4x8xi32>
//           %15 = iota[1] : tensor<4x8xi32>
//           %16 = add %15, %14 : tensor<4x8xi32>
//           %17 = broadcast[] %4 : tensor<4x8xi32>
//           %18 = iota[0] : tensor<4x8xi32>
//           %19 = add %18, %17 : tensor<4x8xi32>
//           %20 = compare[LessOrEqual] %16, %19 : tensor<4x8xi1>
//           %21 = constant NaN : tensor<f32>
//           %22 = broadcast[] %21 : tensor<4x8xf32>
//           %23 = constant -inf : tensor<f32>
//           %24 = broadcast[] %23 : tensor<4x8xf32>
//           %25 = select %20, %22, %24 : tensor<4x8xf32>
//           %26 = reduce[1] %25, %23 : tensor<4xf32>
//             (%0: tensor<f32>, %1: tensor<f32>) {
//               %2 = maximum %0, %1 : tensor<f32>
//               return %2
//             }
//           %27 = subtract %26, %1 : tensor<4xf32>
//           %28 = reduce[0] %27, %23 : tensor<f32>
//             (%0: tensor<f32>, %1: tensor<f32>) {
//               %2 = maximum %0, %1 : tensor<f32>
//               return %2
//             }
//           %29 = exp %28 : tensor<f32>
//           %30 = constant 0.0 : tensor<f32>
//           %31 = compare[Equal] %29, %30 : tensor<i1>
//           %32 = constant 0 : tensor<i32>
//           %33 = dynamic_slice %7, %13, %32 : tensor<8x3xf32>
//           %34 = abs %33 : tensor<8x3xf32>
//           %35 = reduce[0, 1] %34, %30 : tensor<f32>
//             (%0: tensor<f32>, %1: tensor<f32>) {
//               %2 = maximum %0, %1 : tensor<f32>
//               return %2
//             }
//           %36 = is_finite %35 : tensor<i1>
//           %37 = and %31, %36 : tensor<i1>
//           %38 = convert %37 : tensor<i32>
//           %39, %40, %41 = case %38, %1, %2, %3, %4, %13, %5, %6, %7 : tensor<4xf32>, tensor<4xf32>, tensor<4x3xf32>
//             (%0: tensor<4xf32>, %1: tensor<4xf32>, %2: tensor<4x3xf32>, %3: tensor<i32>, %4: tensor<i32>, %5: tensor<16x4xf32>, %6: tensor<24x4xf32>, %7: tensor<24x3xf32>) {
//               %8 = broadcast[] %4 : tensor<4x8xi32>
//               %9 = iota[1] : tensor<4x8xi32>
//               %10 = add %9, %8 : tensor<4x8xi32>
//               %11 = broadcast[] %3 : tensor<4x8xi32>
//               %12 = iota[0] : tensor<4x8xi32>
//               %13 = add %12, %11 : tensor<4x8xi32>
//               %14 = compare[LessOrEqual] %10, %13 : tensor<4x8xi1>
//               %15 = constant 0 : tensor<i32>
//               %16 = dynamic_slice %5, %3, %15 : tensor<4x4xf32>
//               %17 = dynamic_slice %6, %4, %15 : tensor<8x4xf32>
//               %18 = transpose[1, 0] %17 : tensor<4x8xf32>
//               %19 = dot[contracting=[1]x[0]] %16, %18 : tensor<4x8xf32>
//               %20 = constant -inf : tensor<f32>
//               %21 = broadcast[] %20 : tensor<4x8xf32>
//               %22 = select %14, %19, %21 : tensor<4x8xf32>
//               %23 = constant -3.4028235e38 : tensor<f32>
//               %24 = reduce[1] %22, %23 : tensor<4xf32>
//                 (%0: tensor<f32>, %1: tensor<f32>) {
//                   %2 = maximum %0, %1 : tensor<f32>
//                   return %2
//                 }
//               %25 = maximum %0, %24 : tensor<4xf32>
//               %26 = broadcast[0] %25 : tensor<4x8xf32>
//               %27 = subtract %22, %26 : tensor<4x8xf32>
//               %28 = exp %27 : tensor<4x8xf32>
//               %29 = constant 0.0 : tensor<f32>
//               %30 = reduce[1] %28, %29 : tensor<4xf32>
//                 (%0: tensor<f32>, %1: tensor<f32>) {
//                   %2 = add %0, %1 : tensor<f32>
//                   return %2
//                 }
//               %31 = dynamic_slice %7, %4, %15 : tensor<8x3xf32>
//               %32 = dot[contracting=[1]x[0]] %28, %31 : tensor<4x3xf32>
//               %33 = subtract %0, %25 : tensor<4xf32>
//               %34 = exp %33 : tensor<4xf32>
//               %35 = multiply %1, %34 : tensor<4xf32>
//               %36 = add %35, %30 : tensor<4xf32>
//               %37 = broadcast[0] %34 : tensor<4x3xf32>
//               %38 = multiply %2, %37 : tensor<4x3xf32>
//               %39 = add %38, %32 : tensor<4x3xf32>
//               return %25, %36, %39
//             }
//             (%0: tensor<4xf32>, %1: tensor<4xf32>, %2: tensor<4x3xf32>, %3: tensor<i32>, %4: tensor<i32>, %5: tensor<16x4xf32>, %6: tensor<24x4xf32>, %7: tensor<24x3xf32>) {
//               return %0, %1, %2
//             }
//           %42 = constant 1 : tensor<i32>
//           %43 = add %0, %42 : tensor<i32>
//           return %43, %39, %40, %41
//         }
//       %21 = broadcast[0] %19 : tensor<4x3xf32>
//       %22 = divide %20, %21 : tensor<4x3xf32>
//       %23 = is_finite %22 : tensor<4x3xi1>
//       %24 = compare[Greater] %19, %13 : tensor<4xi1>
//       %25 = not %23 : tensor<4x3xi1>
//       %26 = broadcast[0] %24 : tensor<4x3xi1>
//       %27 = and %25, %26 : tensor<4x3xi1>
//       %28 = convert %27 : tensor<4x3xi32>
//       %29 = reduce[0, 1] %28, %5 : tensor<i32>
//         (%0: tensor<i32>, %1: tensor<i32>) {
//           %2 = or %0, %1 : tensor<i32>
//           return %2
//         }
//       %30 = case %29, %22, %18, %19, %9, %5, %2, %3, %4 : tensor<4x3xf32>
//         (%0: tensor<4x3xf32>, %1: tensor<4xf32>, %2: tensor<4xf32>, %3: tensor<i32>, %4: tensor<i32>, %5: tensor<16x4xf32>, %6: tensor<24x4xf32>, %7: tensor<24x3xf32>) {
//           return %0
//         }
//         (%0: tensor<4x3xf32>, %1: tensor<4xf32>, %2: tensor<4xf32>, %3: tensor<i32>, %4: tensor<i32>, %5: tensor<16x4xf32>, %6: tensor<24x4xf32>, %7: tensor<24x3xf32>) {
//           %8 = constant 0.0 : tensor<f32>
//           %9 = broadcast[] %8 : tensor<4x3xf32>
//           %10 = constant 0 : tensor<i32>
//           %11 = dynamic_slice %5, %3, %10 : tensor<4x4xf32>
//           %12, %13 = while %10, %9, %1, %2, %3, %6, %7, %11 : tensor<i32>, tensor<4x3xf32>
//             (%0: tensor<i32>, %1: tensor<4x3xf32>, %2: tensor<4xf32>, %3: tensor<4xf32>, %4: tensor<i32>, %5: tensor<24x4xf32>, %6: tensor<24x3xf32>, %7: tensor<4x4xf32>) {
//               %8 = constant 3 : tensor<i32>
//               %9 = compare[Less] %0, %8 : tensor<i1>
//               return %9
//             }
//             (%0: tensor<i32>, %1: tensor<4x3xf32>, %2: tensor<4xf32>, %3: tensor<4xf32>, %4: tensor<i32>, %5: tensor<24x4xf32>, %6: tensor<24x3xf32>, %7: tensor<4x4xf32>) {
//               %8 = constant 8 : tensor<i32>
//               %9 = multiply %0, %8 : tensor<i32>
//               %10 = constant 16 : tensor<i32>
//               %11 = minimum %9, %10 : tensor<i32>
//               %12 = broadcast[] %11 : tensor<4x8xi32>
//               %13 = iota[1] : tensor<4x8xi32>
//               %14 = add %13, %12 : tensor<4x8xi32>
//               %15 = broadcast[] %4 : tensor<4x8xi32>
//               %16 = iota[0] : tensor<4x8xi32>
//               %17 = add %16, %15 : tensor<4x8xi32>
//               %18 = compare[LessOrEqual] %14, %17 : tensor<4x8xi1>
//               %19 = constant 0 : tensor<i32>
//               %20 = dynamic_slice %5, %11, %19 : tensor<8x4xf32>
//               %21 = transpose[1, 0] %20 : tensor<4x8xf32>
//               %22 = dot[contracting=[1]x[0]] %7, %21 : tensor<4x8xf32>
//               %23 = constant -inf : tensor<f32>
//               %24 = broadcast[] %23 : tensor<4x8xf32>
//               %25 = select %18, %22, %24 : tensor<4x8xf32>
//               %26 = broadcast[0] %2 : tensor<4x8xf32>
//               %27 = subtract %25, %26 : tensor<4x8xf32>
//               %28 = exp %27 : tensor<4x8xf32>
//               %29 = broadcast[0] %3 : tensor<4x8xf32>
//               %30 = divide %28, %29 : tensor<4x8xf32>
//               %31 = dynamic_slice %6, %11, %19 : tensor<8x3xf32>
//               %32 = dot[contracting=[1]x[0]] %30, %31 : tensor<4x3xf32>
//               %33 = add %1, %32 : tensor<4x3xf32>
//               %34 = constant 1 : tensor<i32>
//               %35 = add %0, %34 : tensor<i32>
//               return %35, %33
//             }
//           return %13
//         }
//       %31 = dynamic_update_slice %1, %30, %9, %5 : tensor<16x3xf32>
//       %32 = add %0, %6 : tensor<i32>
//       return %32, %31
//     }
//   return %7
// }
