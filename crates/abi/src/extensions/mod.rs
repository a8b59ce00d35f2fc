//! Optional tables, chained from `PJRT_Api::extension_start`.

mod foreign;
mod layouts;
mod profiler;
mod shardings;
mod stream;
mod tenon;

pub use foreign::*;
pub use layouts::*;
pub use profiler::*;
pub use shardings::*;
pub use stream::*;
pub use tenon::*;
