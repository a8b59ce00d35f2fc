//! Gives each stand-in the name of the real library, by which the loader knows it once it is open.

fn main() {
    let name = match std::env::var("CARGO_PKG_NAME").unwrap_or_default().trim_start_matches("simulator-") {
        "cuda" => "libcuda.so.1",
        "cublas" => "libcublas.so.13",
        "hip" => "libamdhip64.so.6",
        "hiprtc" => "libhiprtc.so.6",
        "hipblas" => "libhipblas.so.2",
        "nccl" => "libnccl.so.2",
        "rccl" => "librccl.so.1",
        other => panic!("{other} stands in for no library"),
    };
    // Background threads may still run when the host closes the library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{name},-z,nodelete");
    println!("cargo::rerun-if-changed=../../soname.rs");
}
