//! The stand-in for `libnccl.so.2`.

simulator_collectives::export_all!(Cuda);
