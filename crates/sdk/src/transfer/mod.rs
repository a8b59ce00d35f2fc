//! Arrays that the host owns: the source of an upload or a view, and the destination of a download.

mod download;
mod strided;
mod upload;
mod view;

pub use download::Download;
pub(crate) use download::Placement;
pub(crate) use upload::Loan;
pub use upload::{HostBytes, Upload};
pub use view::DeviceView;
