//! Every way of writing a program reads the same.

use tenon_ir::{Literal, MemorySpace, Module, Parameter};

use crate::{compute, function, literal, module, programs, run};

fn results(module: &Module) -> Vec<Literal> {
    let mut random = fastrand::Rng::with_seed(1);
    let argument = |ty: &tenon_ir::TensorType| {
        let number = |_| if ty.element.is_float() { random.f64() * 4.0 - 2.0 } else { 3.0 };
        literal(ty, &(0..ty.elements()).map(number).collect::<Vec<_>>())
    };
    tenon_eval::evaluate(&module.main, &module.main.parameter_types().map(argument).collect::<Vec<_>>()).unwrap()
}

#[test]
fn pretty_text_generic_text_and_bytecode_agree() {
    for name in ["arrays", "control", "sharded"] {
        let (forms, expected) = (programs(name), module(&programs(&format!("{name}.mlir"))[0].1));
        assert_eq!(forms.len(), 4);
        for (file, bytes) in forms {
            let found = module(bytes);
            assert_eq!(results(&found), results(&expected), "{file}");
            assert_eq!(found.name, name);
            assert_eq!((&found.parameters, &found.result_spaces), (&expected.parameters, &expected.result_spaces));
        }
    }
}

#[test]
fn donation_and_memory_kinds_come_from_attributes() {
    let module = module(&programs("arrays.1.25.3")[0].1);
    let plain = Parameter::default();
    let expected = [
        Parameter { donated: true, preferred_result: Some(0), ..plain.clone() },
        Parameter { space: MemorySpace::PinnedHost, ..plain.clone() },
        Parameter { donated: true, ..plain.clone() },
        plain,
    ];
    assert_eq!(module.parameters, expected);
    assert_eq!(module.result_spaces[..3], [MemorySpace::Device, MemorySpace::UnpinnedHost, MemorySpace::Device]);
}

#[test]
fn regions_see_the_values_around_them() {
    let module = module(&programs("control.mlir")[0].1);
    // Scaled by 10, plus itself, then doubled twice.
    assert_eq!(run(&module, &[&[1.0, 2.0, 3.0], &[10.0], &[4.0]]), [vec![44.0, 88.0, 132.0], vec![264.0]]);
    assert_eq!(run(&module, &[&[1.0, 2.0, 3.0], &[10.0], &[1.0]]), [vec![10.0, 20.0, 30.0], vec![10.0]]);
}

#[test]
fn one_device_is_its_own_mesh() {
    let module = module(&programs("sharded.mlir")[0].1);
    let negated = vec![-1.0, -2.0, 3.0, -0.5];
    assert_eq!(run(&module, &[&[1.0, 2.0, -3.0, 0.5]]), [negated.clone(), negated, vec![0.0]]);
}

#[test]
fn line_endings_a_byte_order_mark_and_comments_change_nothing() {
    let text = String::from_utf8(programs("control.mlir").remove(0).1).unwrap();
    let saved = ["\u{feff}", &text.replace('\n', " // größer: \"{\r\n")].concat();
    assert_eq!(module(saved).main, module(&text).main);
    assert_eq!(module(text.replace('\n', "\r")).main, module(&text).main);
}

#[test]
fn aliases_stand_for_types_attributes_and_locations() {
    let module = module(
        r#"!vector = tensor<2xf32>
        #weights = dense<[1.5, -2.0]> : !vector
        func.func @"only one"(%x: !vector loc("x")) -> !vector {
          %0 = "stablehlo.constant"() {value = #weights} : () -> !vector loc(unknown)
          %1 = stablehlo.add %x, %0 : !vector loc(#outer)
          func.return %1 : !vector
        } loc(fused<"metadata">[#inner, unknown])
        #inner = loc("model.py":12:4 to :20)
        #outer = loc("add:"("jit(f)/add"(callsite("f"(#inner) at callsite("main.py":1:1 at "main.py":9:2 to 10:3)))))"#,
    );
    assert_eq!(run(&module, &[&[1.0, 1.0]]), [[2.5, -1.0]]);
    assert_eq!(module.main.instructions()[1].location.to_string(), "model.py:12:4 (jit(f)/add)");
}

#[test]
fn constants_have_many_spellings() {
    let infinity = f64::INFINITY;
    let cases: &[(&str, &str, &[f64])] = &[
        ("[0xFF800000, 0x7F800000, 1.5e+00, -2]", "4xf32", &[-infinity, infinity, 1.5, -2.0]),
        ("\"0x003C00C0\"", "2xf16", &[1.0, -2.0]),
        ("\"0x0000803F\"", "2xf32", &[1.0, 1.0]),
        ("[[-128, 255], [0x7F, 0]]", "2x2xi8", &[-128.0, -1.0, 127.0, 0.0]),
        ("[(1.0, 2.0), (-3.0,0.0)]", "2xcomplex<f64>", &[1.0, 2.0, -3.0, 0.0]),
        ("(1.0, 2.0)", "2xcomplex<f32>", &[1.0, 2.0, 1.0, 2.0]),
        ("[true, false, 1]", "3xi1", &[1.0, 0.0, 1.0]),
        ("\"0x05\"", "3xi1", &[1.0, 0.0, 1.0]),
        ("\"0x010001\"", "3xi1", &[1.0, 0.0, 1.0]),
        ("", "0x3xf32", &[]),
        ("[[], []]", "2x0xui16", &[]),
    ];
    for (contents, ty, expected) in cases {
        let ty = format!("tensor<{ty}>");
        assert_eq!(compute("", &ty, &format!("%r = stablehlo.constant dense<{contents}> : {ty}"), &[]), *expected);
    }
}

#[test]
fn resources_hold_weights() {
    let text = function("", "tensor<2xi16>", "%r = stablehlo.constant dense_resource<weights> : tensor<2xi16>");
    let metadata = r#"{-# dialect_resources: { builtin: { other: "0x01000000", weights: "0x020000000700FFFF" } } #-}"#;
    assert_eq!(run(&module(text + metadata), &[]), [[7.0, -1.0]]);
}

#[test]
fn a_uniform_constant_takes_no_memory() {
    let ty = "tensor<1000000x1000000xf32>";
    let main = module(function("", ty, &format!("%r = stablehlo.constant dense<2.5> : {ty}"))).main;
    assert_eq!(main.splat(main.results()[0]).unwrap().float(0), 2.5);
}
