//! Tests of the whole compiler, a module per subject. They need a C compiler and the Python packages of
//! `scripts/requirements.txt`; `scripts/test.sh` provides those.

mod cases;
mod command;
mod mutator;
mod python;
mod random_graphs;

mod api;
mod block_weights;
mod boards;
mod c_flags;
#[cfg(unix)]
mod cmake;
mod commands;
mod compatibility;
mod custom_ops;
mod data_sets;
mod entries;
mod failures;
mod firmware_flags;
mod flash;
mod hook;
mod images;
mod litert;
mod memory;
mod mlir;
mod model_names;
mod mutations;
mod overwriting;
mod packages;
mod parts;
mod platforms;
mod quantized;
mod recordings;
mod replaceable;
mod self_test;
mod state;
mod streams;
mod tables;
mod target_lists;
mod targets;
mod tflite;
mod tflite_sizes;
mod threads;
#[cfg(unix)]
mod toolchains;
mod tune;
mod weight_files;
mod weights;
mod work;
mod workarounds;
