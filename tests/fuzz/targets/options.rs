//! Serialized compile options, on programs that depend on them.

#![no_main]

use tenon_loader::abi::*;

const PROGRAMS: [&str; 3] = [
    "func.func @main(%x: tensor<?x3xf32>, %y: tensor<?xf32>) -> tensor<?x3xf32> {
       %z = stablehlo.add %x, %x : tensor<?x3xf32>
       return %z : tensor<?x3xf32>
     }",
    "func.func @main(%x: tensor<8xui32>) -> (tensor<8xui32>, tensor<ui32>) {
       %y = stablehlo.multiply %x, %x : tensor<8xui32>
       %r = stablehlo.replica_id : tensor<ui32>
       return %y, %r : tensor<8xui32>, tensor<ui32>
     }",
    r#"sdy.mesh @mesh = <["a"=2, "b"=2]>
     func.func @main(%x: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}]>}, %y: tensor<4x4xf32>)
         -> tensor<4x4xf32> {
       %z = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
       return %z : tensor<4x4xf32>
     }"#,
];

libfuzzer_sys::fuzz_target!(|options: &[u8]| {
    let client = tenon_fuzz::client(options);
    for text in PROGRAMS {
        let program = PJRT_Program {
            struct_size: PJRT_Program::STRUCT_SIZE,
            extension_start: std::ptr::null_mut(),
            code: text.as_ptr().cast_mut().cast(),
            code_size: text.len(),
            format: c"mlir".as_ptr(),
            format_size: 4,
        };
        let mut compile = PJRT_Client_Compile_Args {
            client: client.as_raw(),
            program: &raw const program,
            compile_options: options.as_ptr().cast(),
            compile_options_size: options.len(),
            ..Arguments::new()
        };
        // SAFETY: the table is Tenon's own and full, the inputs outlive the call, and its outputs are destroyed once.
        unsafe {
            let api = &*client.plugin().table().unwrap();
            let error = api.PJRT_Client_Compile.unwrap()(&raw mut compile);
            if let Some(table) = error.as_ref().map(|error| *error.vtable) {
                assert_ne!(table.get_code.unwrap()(error), PJRT_Error_Code_INTERNAL);
                table.destroy.unwrap()(error);
            }
            let mut destroy = PJRT_LoadedExecutable_Destroy_Args { executable: compile.executable, ..Arguments::new() };
            assert!(api.PJRT_LoadedExecutable_Destroy.unwrap()(&raw mut destroy).is_null());
        }
    }
});
