fn main() {
    tenon_kernel_library::Library::new("embedding-index")
        .cpu(["src/cpu/mod.rs"])
        .gpu(["src/gpu/mod.rs", "kernels/bounds.cu", "kernels/radix_sort.cu", "kernels/scan.cu", "kernels/search.cu"])
        .cuda(["kernels/cuda/wave.cu"])
        .rocm(["kernels/rocm/wave.cu"])
        .build();
}
