//! Operations that must stay on their shards: each gives the result of one device, with just the exchanges named.

use tenon_ir::Literal;

use crate::{array, compile, exchanges, fault};

/// A program on the mesh `x=2, y=2`. Arguments and the result are `type@sharding`, and `%r` is returned.
fn program(arguments: &[&str], body: &str, result: &str) -> String {
    let port = |port: &str| match port.split_once('@') {
        Some((ty, sharding)) => format!("tensor<{ty}> {{sdy.sharding = #sdy.sharding<@mesh, {sharding}>}}"),
        None => format!("tensor<{port}>"),
    };
    let arguments: Vec<_> = arguments.iter().zip('a'..).map(|(it, name)| format!("%{name}: {}", port(it))).collect();
    let text = format!(
        "module attributes {{mhlo.num_partitions = 4 : i32}} {{
           sdy.mesh @mesh = <['x'=2, 'y'=2]>
           func.func @main({}) -> ({}) {{
             {body}
             return %r : tensor<{}>
           }}
         }}",
        arguments.join(", "),
        port(result),
        result.split('@').next().unwrap()
    );
    text.replace('\'', "\"")
}

/// Gives the operations that gathered.
#[track_caller]
fn check_exchanges(arguments: &[&str], body: &str, result: &str, expected: &[&str]) -> Vec<&'static str> {
    let text = program(arguments, body, result);
    let (whole, partitioned) = (tenon_stablehlo::read(text.as_bytes()).unwrap(), compile(&text));
    let argument = |ty| array(ty, (3..).map(|it: u32| f64::from(it * it % 11) - 1.0));
    let arguments: Vec<Literal> = whole.main.parameter_types().map(argument).collect();
    assert_eq!(fault(&partitioned, &arguments, &tenon_eval::evaluate(&whole.main, &arguments).unwrap()), None);
    assert_eq!(exchanges(&partitioned.main), expected, "{partitioned}");
    partitioned.gathers.iter().map(|gather| gather.0).collect()
}

#[track_caller]
fn check(arguments: &[&str], body: &str, result: &str, expected: &[&str]) {
    assert!(check_exchanges(arguments, body, result, expected).is_empty());
}

const PRODUCT: &str = "stablehlo.dot %a, %b : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>";
const SUM: &str = "({^bb0(%p: tensor<f32>, %q: tensor<f32>):
                     %s = stablehlo.add %p, %q : tensor<f32>
                     stablehlo.return %s : tensor<f32>})";

#[test]
fn resharding_takes_the_cheapest_exchange() {
    let negate = "%r = stablehlo.negate %a : tensor<8x8xf32>";
    for (from, to, expected) in [
        ("[{'x'}, {}]", "[{'x', 'y'}, {}]", &[][..]),
        ("[{'x', 'y'}, {}]", "[{'x'}, {}]", &["all_gather"]),
        ("[{'x', 'y'}, {}]", "[{}, {'x', 'y'}]", &["all_to_all"]),
        ("[{'x'}, {'y'}]", "[{'y'}, {'x'}]", &["permute"]),
        ("[{'x'}, {}]", "[{'y'}, {}]", &["permute"]),
    ] {
        check(&[&format!("8x8xf32@{from}")], negate, &format!("8x8xf32@{to}"), expected);
    }
}

#[test]
fn products_reduce_once_and_only_what_is_kept() {
    let (body, contracted) = (format!("%r = {PRODUCT}"), ["8x8xf32@[{}, {'x'}]", "8x8xf32@[{'x'}, {}]"]);
    check(&["8x8xf32@[{'x'}, {}]", "8x8xf32@[{}, {'y'}]"], &body, "8x8xf32", &[]);
    check(&contracted, &body, "8x8xf32", &["all_reduce"]);
    check(&contracted, &body, "8x8xf32@[{}, {'x'}]", &["reduce_scatter"]);
    let two = format!(
        "%0 = {PRODUCT}
         %1 = {PRODUCT}
         %2 = stablehlo.transpose %1, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
         %r = stablehlo.add %0, %2 : tensor<8x8xf32>"
    );
    check(&contracted, &two, "8x8xf32", &["all_reduce"]);
}

#[test]
fn a_table_stays_where_it_is() {
    let gather =
        "%r = 'stablehlo.gather'(%a, %b) <{slice_sizes = array<i64: 1, 3>, dimension_numbers = #stablehlo.gather<
        offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}>
        : (tensor<8x3xf32>, tensor<6xi32>) -> tensor<6x3xf32>";
    check(&["8x3xf32@[{'x'}, {}]", "6xi32@[{'y'}]"], gather, "6x3xf32", &["all_reduce"]);
    let scatter = format!(
        "%r = 'stablehlo.scatter'(%a, %b, %c) <{{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
        inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> {SUM}
        : (tensor<8x3xf32>, tensor<6xi32>, tensor<6x3xf32>) -> tensor<8x3xf32>"
    );
    check(&["8x3xf32@[{'x', 'y'}, {}]", "6xi32", "6x3xf32"], &scatter, "8x3xf32", &[]);
    check(&["8x3xf32@[{'x'}, {}]", "6xi32@[{'y'}]", "6x3xf32@[{'y'}, {}]"], &scatter, "8x3xf32", &["all_reduce"]);
}

#[test]
fn windows_borrow_halos() {
    let convolution = |groups: usize, window: &str, size: usize| {
        format!(
            "%r = stablehlo.convolution(%a, %b) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {{{window}}}
             {{feature_group_count = {groups} : i64, batch_group_count = 1 : i64}}
             : (tensor<2x16x4xf32>, tensor<3x{}x8xf32>) -> tensor<2x{size}x8xf32>",
            4 / groups
        )
    };
    let (same, along) = (convolution(1, "pad = [[1, 1]]", 16), "2x16x4xf32@[{}, {'x', 'y'}, {}]");
    check(&["2x16x4xf32@[{'x'}, {}, {}]", "3x4x8xf32@[{}, {}, {'y'}]"], &same, "2x16x8xf32", &[]);
    check(&["2x16x4xf32@[{}, {}, {'x'}]", "3x4x8xf32"], &same, "2x16x8xf32", &["all_reduce"]);
    check(&[along, "3x4x8xf32"], &same, "2x16x8xf32", &["permute", "permute"]);
    check(&[along, "3x4x8xf32"], &convolution(1, "stride = [2], pad = [[0, 1]]", 8), "2x8x8xf32", &["permute"]);
    check(&["2x16x4xf32@[{}, {}, {'x', 'y'}]", "3x1x8xf32"], &convolution(4, "", 14), "2x14x8xf32", &[]);
    let pool = "%z = stablehlo.constant dense<-100.0> : tensor<f32>
        %r = 'stablehlo.reduce_window'(%a, %z) <{window_dimensions = array<i64: 3>, padding = dense<1> : tensor<1x2xi64>}>";
    let pool = format!("{pool} {} : (tensor<8xf32>, tensor<f32>) -> tensor<8xf32>", SUM.replace("add", "minimum"));
    check(&["8xf32@[{'x', 'y'}]"], &pool, "8xf32", &["permute", "permute"]);
}

#[test]
fn random_bits_are_those_of_one_device() {
    for (algorithm, words, element) in
        [("PHILOX", 2, "ui32"), ("PHILOX", 3, "ui64"), ("THREE_FRY", 2, "ui32"), ("THREE_FRY", 2, "ui64")]
    {
        // The counter is about to carry.
        let state = ["5", "18446744073709551613", "7"][..words].join(", ");
        let body = format!(
            "%s = stablehlo.constant dense<[{state}]> : tensor<{words}xui64>
             %t, %first = stablehlo.rng_bit_generator %s, algorithm = {algorithm} : (tensor<{words}xui64>) -> (tensor<{words}xui64>, tensor<8x6x{element}>)
             %u, %second = stablehlo.rng_bit_generator %t, algorithm = {algorithm} : (tensor<{words}xui64>) -> (tensor<{words}xui64>, tensor<8x6x{element}>)
             %r = stablehlo.xor %first, %second : tensor<8x6x{element}>"
        );
        let result = format!("8x6x{element}@[{{'x', 'y'}}, {{}}]");
        check(&[], &body, &result, &[]);
        assert!(!compile(program(&[], &body, &result)).to_string().contains("8x6x"));
    }
}

#[test]
fn an_operation_that_needs_a_whole_dimension_moves_the_cut_or_else_gathers() {
    let sort = |shape: &str| {
        format!(
            "%r = 'stablehlo.sort'(%a) <{{dimension = 0 : i64}}> ({{^bb0(%p: tensor<f32>, %q: tensor<f32>):
               %s = stablehlo.compare LT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
               stablehlo.return %s : tensor<i1>}}) : (tensor<{shape}xf32>) -> tensor<{shape}xf32>"
        )
    };
    check(&["8x4xf32@[{'x', 'y'}, {}]"], &sort("8x4"), "8x4xf32", &["all_to_all", "all_to_all"]);
    assert_eq!(check_exchanges(&["8xf32@[{'x', 'y'}]"], &sort("8"), "8xf32", &["all_gather"]), ["sort"]);
}

#[test]
fn a_loop_carries_shards() {
    let body = "%z = stablehlo.constant dense<0> : tensor<i32>
        %zeros = stablehlo.constant dense<0.0> : tensor<8xf32>
        %n, %r = stablehlo.while(%i = %z, %total = %zeros) : tensor<i32>, tensor<8xf32> cond {
          %limit = stablehlo.constant dense<3> : tensor<i32>
          %c = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %c : tensor<i1>
        } do {
          %one = stablehlo.constant dense<1> : tensor<i32>
          %next = stablehlo.add %i, %one : tensor<i32>
          %sum = stablehlo.add %total, %a : tensor<8xf32>
          stablehlo.return %next, %sum : tensor<i32>, tensor<8xf32>
        }";
    check(&["8xf32@[{'y', 'x'}]"], body, "8xf32", &[]);
    let module = compile(program(&["8xf32@[{'y', 'x'}]"], body, "8xf32"));
    assert_eq!(
        module.result_tilings[0],
        tenon_ir::Tiling::Tiled { counts: [4][..].into(), partitions: vec![0, 2, 1, 3] }
    );
}
