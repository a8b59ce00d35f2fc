//! What plans look like for programs that matter, and faults that the random programs would be slow to find again.

use tenon_compiler::plan::{Plan, Routine, Step};
use tenon_cpu::isa::Isa;
use tenon_ir::{BinaryOp, Builder, ElementType, Literal, Module, Operation, SliceRange, TensorType, TypeError, Value};

use crate::harness::{compile, device, fault, run};
use crate::programs::comparison::Tolerance;
use crate::programs::generator::literal;

fn read(text: &str) -> Module {
    tenon_stablehlo::read(text.as_bytes()).unwrap()
}

fn arguments(module: &Module) -> Vec<Literal> {
    let random = &mut fastrand::Rng::with_seed(0);
    module.main.parameter_types().map(|ty| literal(random, ty)).collect()
}

/// Checks a program's results, and gives its plan.
fn checked(module: &Module) -> Plan {
    assert_eq!(fault(module, &arguments(module), Tolerance::Relative(1e-4)), None);
    compile(module)
}

/// The number of kernel launches, library calls and copies.
fn counts(plan: &Plan) -> [usize; 3] {
    let kind = |step: &Step| match step {
        Step::Launch { routine, .. } => Some(usize::from(!matches!(plan.routines[*routine], Routine::Kernel(_)))),
        Step::Copy { .. } => Some(2),
        _ => None,
    };
    [0, 1, 2].map(|wanted| plan.steps.iter().filter(|step| kind(step) == Some(wanted)).count())
}

const SOFTMAX: &str = "func.func @main(%x: tensor<96x700xf32>) -> tensor<96x700xf32> {
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %max = stablehlo.reduce(%x init: %least) applies stablehlo.maximum across dimensions = [1]
    : (tensor<96x700xf32>, tensor<f32>) -> tensor<96xf32>
  %maxes = stablehlo.broadcast_in_dim %max, dims = [0] : (tensor<96xf32>) -> tensor<96x700xf32>
  %shifted = stablehlo.subtract %x, %maxes : tensor<96x700xf32>
  %exp = stablehlo.exponential %shifted : tensor<96x700xf32>
  %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<96x700xf32>, tensor<f32>) -> tensor<96xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<96xf32>) -> tensor<96x700xf32>
  %y = stablehlo.divide %exp, %sums : tensor<96x700xf32>
  return %y : tensor<96x700xf32>
}";

#[test]
fn softmax_is_one_kernel_with_no_working_memory() {
    let plan = checked(&read(SOFTMAX));
    assert_eq!((counts(&plan), plan.arenas[0].bytes), ([1, 0, 0], 0), "{plan}");
}

#[test]
fn an_optimizer_step_is_one_kernel_over_its_donated_arguments() {
    let mut module = read(
        "func.func @main(%w: tensor<50001xf32>, %m: tensor<50001xf32>, %g: tensor<50001xf32>)
             -> (tensor<50001xf32>, tensor<50001xf32>) {
          %n = stablehlo.add %m, %g : tensor<50001xf32>
          %step = stablehlo.multiply %n, %m : tensor<50001xf32>
          %v = stablehlo.subtract %w, %step : tensor<50001xf32>
          return %v, %n : tensor<50001xf32>, tensor<50001xf32>
        }",
    );
    module.parameters[..2].iter_mut().for_each(|parameter| parameter.donated = true);
    let plan = checked(&module);
    assert_eq!((counts(&plan), plan.arenas[0].bytes), ([1, 0, 0], 0), "{plan}");
}

#[test]
fn a_small_scan_is_one_kernel_that_updates_its_output_in_place() {
    let plan = checked(&read(
        "func.func @main(%start: tensor<1x3xf32>) -> tensor<200x3xf32> {
          %zero = stablehlo.constant dense<0> : tensor<i32>
          %empty = stablehlo.constant dense<0.0> : tensor<200x3xf32>
          %r:3 = stablehlo.while(%i = %zero, %s = %start, %all = %empty) : tensor<i32>, tensor<1x3xf32>, tensor<200x3xf32>
          cond {
            %limit = stablehlo.constant dense<200> : tensor<i32>
            %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          } do {
            %one = stablehlo.constant dense<1> : tensor<i32>
            %j = stablehlo.add %i, %one : tensor<i32>
            %t = stablehlo.cosine %s : tensor<1x3xf32>
            %new = stablehlo.dynamic_update_slice %all, %t, %i, %zero
              : (tensor<200x3xf32>, tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<200x3xf32>
            stablehlo.return %j, %t, %new : tensor<i32>, tensor<1x3xf32>, tensor<200x3xf32>
          }
          return %r#2 : tensor<200x3xf32>
        }",
    ));
    // One kernel fills the output, and the other is the loop.
    assert_eq!((counts(&plan), plan.steps.len()), ([2, 0, 0], 2), "{plan}");
}

#[test]
fn products_read_and_write_transposed_arrays_in_place() {
    let plan = checked(&read(
        "func.func @main(%a: tensor<30x20xf32>, %b: tensor<30x40xf32>, %c: tensor<20x50xf32>) -> tensor<40x50xf32> {
          %at = stablehlo.transpose %a, dims = [1, 0] : (tensor<30x20xf32>) -> tensor<20x30xf32>
          %p = stablehlo.dot_general %at, %b, contracting_dims = [1] x [0] : (tensor<20x30xf32>, tensor<30x40xf32>) -> tensor<20x40xf32>
          %pt = stablehlo.transpose %p, dims = [1, 0] : (tensor<20x40xf32>) -> tensor<40x20xf32>
          %q = stablehlo.dot_general %pt, %c, contracting_dims = [1] x [0] : (tensor<40x20xf32>, tensor<20x50xf32>) -> tensor<40x50xf32>
          return %q : tensor<40x50xf32>
        }",
    ));
    assert_eq!(counts(&plan), [0, 2, 0], "{plan}");
}

#[test]
fn sums_do_not_depend_on_the_number_of_threads() {
    let module = read(
        "func.func @main(%x: tensor<300x500xf32>) -> (tensor<f32>, tensor<500xf32>) {
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %y = stablehlo.sine %x : tensor<300x500xf32>
          %all = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0, 1]
            : (tensor<300x500xf32>, tensor<f32>) -> tensor<f32>
          %columns = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]
            : (tensor<300x500xf32>, tensor<f32>) -> tensor<500xf32>
          return %all, %columns : tensor<f32>, tensor<500xf32>
        }",
    );
    let (plan, arguments) = (checked(&module), arguments(&module));
    for isa in Isa::available() {
        let [one, two, seven] = [1, 2, 7].map(|threads| run(&plan, &*device(isa, threads), &arguments));
        assert!(one == two && one == seven, "on {}", isa.name());
    }
}

#[test]
fn random_bits_match_for_every_algorithm_and_width() {
    for (algorithm, state) in [("THREE_FRY", "2xui64"), ("PHILOX", "2xui64"), ("PHILOX", "3xui64")] {
        for bits in ["3x5xui32", "7x4xui8", "9xui64", "ui16"] {
            let types = format!("(tensor<{state}>, tensor<{bits}>)");
            checked(&read(&format!(
                "func.func @main(%state: tensor<{state}>) -> {types} {{
                  %next, %bits = stablehlo.rng_bit_generator %state, algorithm = {algorithm} : (tensor<{state}>) -> {types}
                  return %next, %bits : tensor<{state}>, tensor<{bits}>
                }}"
            )));
        }
    }
}

#[test]
fn an_operation_without_compiled_code_is_reported_or_refused() {
    let module = read(
        "func.func @main(%x: tensor<8xf6E3M2FN>) -> tensor<8x3xui2> {
          %parts = stablehlo.bitcast_convert %x : (tensor<8xf6E3M2FN>) -> tensor<8x3xui2>
          return %parts : tensor<8x3xui2>
        }",
    );
    let device = device(Isa::detect(), 1);
    let compile = |deny_fallback| {
        tenon_compiler::compile(&module, device.target(), &tenon_compiler::Options { deny_fallback, dump: None })
    };
    assert_eq!(compile(false).unwrap().fallbacks().map(|(operation, _)| operation).collect::<Vec<_>>(), ["bitcast"]);
    assert!(matches!(compile(true), Err(tenon_compiler::Error::FallbackDenied { operation: "bitcast", .. })));
}

#[test]
fn long_chains_compile_on_a_small_stack() {
    type Link = fn(&mut Builder, Value, Value) -> Result<Value, TypeError>;
    let links: [Link; 4] = [
        |builder, last, first| builder.binary(BinaryOp::Add, last, first),
        |builder, last, _| builder.single(Operation::Barrier, &[last]),
        |builder, last, _| {
            let unsigned = builder.bitcast(last, ElementType::U32)?;
            builder.bitcast(unsigned, ElementType::I32)
        },
        |builder, last, first| builder.concatenate(&[last, first], 0),
    ];
    for link in links {
        let mut builder = Builder::new();
        let first = builder.parameter(TensorType::new(ElementType::I32, &[2])).unwrap();
        let last = (0..3000).try_fold(first, |last, _| link(&mut builder, last, first)).unwrap();
        let start = builder.slice_along(last, 0, SliceRange::new(0, 1)).unwrap();
        let module = Module::new("chain", builder.finish(&[start]));
        std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(512 << 10).spawn_scoped(scope, || checked(&module)).unwrap();
        });
    }
}

/// The share of some programs whose plan, for tiny caches, has a step of the wanted kind in a parallel loop.
fn share_with(program: impl Fn(u64) -> Module, is_wanted: fn(&Step) -> bool) -> f64 {
    let has_step = |&seed: &u64| {
        let plan = crate::harness::compile_for_tiny_caches(&program(seed));
        plan.routines.iter().any(|routine| matches!(routine, Routine::Loop(it) if it.steps.iter().any(is_wanted)))
    };
    (0..100).filter(has_step).count() as f64 / 100.0
}

#[test]
fn random_programs_reach_parallel_loops_and_skipped_tiles() {
    let attention = |seed| crate::programs::attention::case(seed).module;
    let shares = [
        share_with(|seed| crate::programs::generator::map_program(seed).0, |_| true),
        share_with(attention, |step| matches!(step, Step::Repeat { .. })),
        share_with(attention, |step| matches!(step, Step::Switch { .. })),
    ];
    assert!(shares[0] > 0.2 && shares[1] > 0.4 && shares[2] > 0.2, "{shares:?}");
}
