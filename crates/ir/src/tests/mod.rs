//! Tests that span the modules of the IR.

mod index_arithmetic;
mod programs;
mod text;
