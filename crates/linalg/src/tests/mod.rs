mod diagnostics;
mod formats;
mod semantics;

use crate::OpLibrary;

fn library(text: &str) -> OpLibrary {
    let mut library = OpLibrary::default();
    library.add_source("test.ops", text).unwrap_or_else(|error| panic!("{error}"));
    library
}
