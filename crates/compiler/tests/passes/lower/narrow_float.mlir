// A narrow float is computed in f32, and rounded.
func.func @main(%x: tensor<100xbf16>) -> (tensor<100xbf16>) {
  %y = stablehlo.multiply %x, %x : tensor<100xbf16>
  return %y : tensor<100xbf16>
}
// ----- expected -----
// routine0: kernel on grid (i0 < 100)
//   v0: I32 = argument1.U16[i0]
//   v2: I32 = ShiftLeft(v0, 16)
//   v3: F32 = Bitcast(v2)
//   v4: F32 = Multiply(v3, v3)
//   v5: I32 = Bitcast(v4)
//   v6: I32 = ShiftRightUnsigned(v5, 16)
//   v8: I32 = And(v6, 1)
//   v10: I32 = Add(v8, 32767)
//   v11: I32 = Add(v5, v10)
//   v13: I32 = Or(v5, 4194304)
//   v14: Bool = Unordered(v4, v4)
//   v15: I32 = Select(v14, v13, v11)
//   v16: I32 = ShiftRightUnsigned(v15, 16)
//   argument0.U16[i0] = v16
