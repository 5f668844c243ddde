//! Everything that can be chosen about a compilation. The library's builder and the command's flags both fill it in.

use kilnc_codegen::{ImageLibrary, Schedules, Target};
use kilnc_ir::{Error, Numbers, Result};
use kilnc_opt::IdleWeights;
use std::path::Path;
use std::sync::Arc;

/// How quantised layers turn their sums back into bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Requantization {
    /// With floats, rounding halves to even.
    Float,
    /// With integers only, rounding halves up.
    Fixed,
    /// As TFLite Micro does, bit for bit.
    Tflite,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub part: kilnc_nn::Part,
    pub front: kilnc_nn::Options,
    pub back: kilnc_codegen::Options,
    /// Those of a list that follow the one in `back`.
    pub further_targets: Vec<&'static Target>,
    pub state: crate::state::StateOptions,
    /// Whether sums of `F32` are taken in `F64`.
    pub wide_sums: bool,
    pub idle_weights: IdleWeights,
    pub avoids_winograd: bool,
    pub ram_budget: Option<u64>,
    pub flash_budget: Option<u64>,
    /// The passes after which the IR is printed.
    pub dump_after: Vec<String>,
    pub requantize: Option<Requantization>,
    pub custom: crate::custom::CustomOps,
}

impl Options {
    pub fn set_sequence_element_shape(&mut self, input: String, shape: &str) -> Result<()> {
        let Some(extents) = kilnc_nn::ElementExtent::parse_shape(shape) else {
            return Err(Error::new(format!("'{shape}' is not a shape such as [<=100,4]")));
        };
        self.front.sequence_element_shapes.insert(input, extents);
        Ok(())
    }

    pub fn read_schedules(&mut self, path: &Path) -> Result<()> {
        self.back.schedules = Some(Arc::new(Schedules::read(path)?));
        Ok(())
    }

    pub fn set_requantization(&mut self, requantization: Requantization) {
        self.requantize = Some(requantization);
        self.front.exact_requantization = Some(requantization == Requantization::Tflite);
    }

    pub fn set_replaceable_weights(&mut self, enabled: bool) {
        self.front.numbers = if enabled { Numbers::Replaceable } else { Numbers::InCode };
        self.back.replaceable_weights = enabled;
    }

    pub(crate) fn dump(&self, pass: &str, program: &kilnc_ir::Program) {
        use std::io::Write;
        if self.dump_after.iter().any(|chosen| chosen == pass || chosen == "all") {
            // A reader that has gone, such as `head`, is no fault.
            let _ = write!(std::io::stderr().lock(), "# The IR after {pass}\n{program}");
        }
    }
}

/// Reads a list such as `libjpeg-turbo,libpng`, or `none`.
pub fn image_libraries(names: &str) -> Result<Vec<ImageLibrary>> {
    let find = |name: &str| {
        ImageLibrary::ALL.into_iter().find(|library| library.name() == name).ok_or_else(|| {
            let known = ImageLibrary::ALL.map(|library| library.name()).join(", ");
            Error::new(format!("'{name}' is no image library")).remedy(format!("there are {known}"))
        })
    };
    names.split(',').map(str::trim).filter(|name| *name != "none").map(find).collect()
}
