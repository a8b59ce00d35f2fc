//! The stand-in for `librccl.so.1`.

simulator_collectives::export_all!(Hip);
