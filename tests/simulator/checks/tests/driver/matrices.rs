//! Matrix instructions, asynchronous copies and the banks of shared memory.

use crate::harness::{Gpu, on_both};

const FAILED: u32 = 719;
const COPY: &str = r#"__shared__ int s[32];
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((unsigned)__cvta_generic_to_shared(s + t)), "l"(a + t) : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");"#;

fn wait(unfinished: u32) -> String {
    format!(r#"asm volatile("cp.async.wait_group {unfinished};" ::: "memory");"#)
}

#[test]
fn an_asynchronous_copy_needs_its_wait_and_then_a_barrier() {
    let gpu = Gpu::new(false);
    let mended = format!("{COPY} {} __syncthreads(); b[t] = s[31 - t];", wait(0));
    assert_eq!(gpu.run(&mended, 1, 32), Vec::from_iter((0..32).rev()));
    for (rest, finding) in [
        (format!("{} __syncthreads(); b[t] = s[t];", wait(1)), "uninitialized"),
        (format!("__syncthreads(); {} b[t] = s[31 - t];", wait(0)), "race"),
    ] {
        gpu.start(&format!("{COPY} {rest}"), 1, 32);
        gpu.fails(FAILED, &[finding]);
    }
}

#[test]
fn bank_conflicts_are_counted() {
    on_both(|gpu| {
        let conflicts = |stride: u32| {
            let before = gpu.counter("bank_conflicts");
            gpu.run(&format!("__shared__ volatile int s[1100]; s[t * {stride}] = t;"), 1, 32);
            gpu.counter("bank_conflicts") - before
        };
        assert_eq!([1, 2, 32, 33].map(conflicts), [0, 1, 31, 0]);
    });
}

/// Loads the fragments from row-major matrices with `ldmatrix`.
#[test]
fn ldmatrix_and_mma_multiply_matrices() {
    let body = r#"__shared__ __align__(16) unsigned short s[2][16][16];
        for (int i = t; i < 256; i += 32) {
            s[0][i / 16][i % 16] = __float_as_uint(i % 7) >> 16;
            s[1][i / 16][i % 16] = __float_as_uint(i % 5) >> 16;
        }
        __syncthreads();
        unsigned x[4], y[4];
        float d[4] = {};
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
            : "r"((unsigned)__cvta_generic_to_shared(&s[0][t % 16][t / 16 * 8])) : "memory");
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3])
            : "r"((unsigned)__cvta_generic_to_shared(&s[1][t % 16][t / 16 * 8])) : "memory");
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
        for (int i = 0; i < 4; i++) b[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];"#;
    let gpu = Gpu::new(false);
    let expected = (0..128).map(|at| (0..16).map(|k| (at / 8 * 16 + k) % 7 * ((k * 16 + at % 8) % 5)).sum::<i32>());
    assert_eq!(gpu.download::<i32>(gpu.start(body, 1, 32), 128), Vec::from_iter(expected));
}

#[test]
fn a_matrix_instruction_for_another_size_of_wave_is_caught() {
    let body = r#"float d;
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %0, %0, %0}, {%1, %1, %1, %1}, {%1, %1}, {%2, %2, %2, %2};"
            : "=f"(d) : "r"(t), "f"(0.0f));
        b[t] = d;"#;
    let gpu = Gpu::new(true);
    gpu.start(body, 1, 64);
    gpu.fails(FAILED, &["bad fragment", "waves of 32 lanes"]);
}
