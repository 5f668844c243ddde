//! The YAML that LLVM's OpDSL writes and `mlir-linalg-ods-yaml-gen` reads.

mod read;
mod tree;
mod write;

pub(crate) use read::{follow_indexing_maps, parse};
