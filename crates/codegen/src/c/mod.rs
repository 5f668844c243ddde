//! Prints a module as C: the source, the header and the weight file.

mod entry_points;
mod external;
mod families;
mod function;
mod header;
mod helpers;
mod hook;
mod idioms;
mod image;
mod index;
mod kernels;
mod literal;
mod names;
mod operation;
mod port_scales;
mod primitives;
mod public;
mod scalar;
mod scratch;
mod self_test;
mod signature;
mod source;
mod state;
mod structure;
mod vector;
mod weight_file;
mod weights;

pub use external::check_external_functions;
pub use image::{ImageLibrary, check_image_libraries};
pub use names::{check_model_name, model_name_from};
pub use self_test::{GoldenCall, GoldenOutput};
pub use source::print;
pub use structure::Structure;
pub use weight_file::WeightFile;
