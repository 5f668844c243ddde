//! Tests of the passes, on programs that are written as text.

mod agreement;
mod files;
mod idle_networks;
