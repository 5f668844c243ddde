//! Internal to kilnc: what no model format owns. A front end reads attributes, and calls this.

mod block_weights;
mod broadcast;
mod checks;
mod convolution;
pub mod data;
pub mod fft;
pub mod file;
mod fixed_inputs;
mod front_end;
mod grouping;
pub mod limits;
pub mod movement;
mod normalization;
mod options;
mod ordering;
mod part;
mod ports;
mod product;
mod quantize;
mod recurrence;
pub mod sizes;
pub mod suppression;
pub mod types;
mod window;

pub use block_weights::BlockWeights;
pub use broadcast::{Broadcasts, broadcast_at, stretched};
pub use checks::{Checks, Negative, choose, wrapped};
pub use convolution::{Convolution, Tap, convolve_transposed};
pub use fixed_inputs::fixed_input;
pub use front_end::{Contents, CustomCall, CustomOps, FrontEnd, Interface, Lowered, NoCustomOps};
pub use grouping::{Grouping, extreme_position, log_softmax, softmax};
pub use normalization::{Along, Statistics};
pub use options::{ElementExtent, Options};
pub use ordering::{Sorter, precedes, top_k, trusted};
pub use part::Part;
pub use ports::QuantizedValues;
pub use product::Product;
pub use quantize::{dequantized, saturated};
pub use recurrence::Recurrence;
pub use window::{Channels, Window, WindowAxis};

use kilnc_ir::{Error, Result, bail};
