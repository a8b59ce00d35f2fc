fn main() {
    tenon_kernel_library::Library::new("embedding-optimizers")
        .depends_on(["tenon-embedding-index"])
        .cpu(["src/cpu/mod.rs"])
        .gpu(["src/gpu.rs", "kernels/tables.cu", "kernels/update.cu"])
        .build();
}
