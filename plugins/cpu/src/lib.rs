//! Tenon's PJRT plugin for the CPU: `libpjrt_tenon_cpu.so`, whose platform is `tenon_cpu`.

use tenon_kernel_api::cpu::{Libraries, Registry};

tenon_sdk::export_plugin!(tenon_runtime::Runtime<tenon_cpu::CpuBackend<Linked>>);

struct Linked;

impl Libraries for Linked {
    fn register(registry: &mut Registry) {
        tenon_embedding_lookup::register_cpu(registry);
    }
}
