fn main() {
    tenon_kernel_library::Library::new("embedding-lookup")
        .depends_on(["tenon-embedding-index", "tenon-embedding-optimizers"])
        .cpu(["src/cpu/mod.rs"])
        .gpu(["src/gpu.rs", "kernels/lookup.cu"])
        .build();
}
