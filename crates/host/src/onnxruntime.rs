//! ONNX Runtime, loaded at run time: the oracle of `verify` and the yardstick of `bench`.

use crate::process;
use bytes::Bytes;
use kilnc_ir::Elem;
use kilnc_ir::{Error, Result};
use kilnc_nn::data::{self, Data, Strings};
use kilnc_nn::types::DataType;
use kilnc_pipeline::model::Model;
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::memory::Allocator;
use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::value::{
    DynTensor, DynTensorValueType, DynValue, DynValueTypeMarker, Sequence, Tensor, TensorElementType,
    ValueType,
};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const HOW_TO_GET: &str = "run `pip install onnxruntime`, or set ORT_DYLIB_PATH to its shared library";

pub struct Runtime {
    environment: Environment,
    pub version: String,
}

impl Runtime {
    /// `None` if it is not installed. A library that is named, or found, but does not load is an error.
    pub fn find() -> Result<Option<&'static Runtime>> {
        static RUNTIME: OnceLock<Result<Option<Runtime>>> = OnceLock::new();
        let named = || std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
        let load = || named().or_else(library_in_python).map(|path| Runtime::load(&path)).transpose();
        RUNTIME.get_or_init(load).as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    pub fn missing() -> Error {
        Error::system("ONNX Runtime was not found").remedy(HOW_TO_GET)
    }

    fn load(library: &Path) -> Result<Runtime> {
        let builder = ort::init_from(library).map_err(|cause| {
            Error::system(format!("cannot load ONNX Runtime: {cause}")).remedy(HOW_TO_GET)
        })?;
        let environment = builder.with_telemetry(false).build().map_err(failure)?;
        environment.set_log_level(LogLevel::Fatal);
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        let numbers: Vec<&str> = name.split('.').filter(|part| part.parse::<u32>().is_ok()).collect();
        Ok(Runtime { environment, version: numbers.join(".") })
    }

    pub fn name(&self) -> String {
        format!("ONNX Runtime {}", self.version).trim_end().into()
    }

    /// The graph as written, node by node: its rewrites change results, and some of its int8 kernels saturate.
    pub fn oracle<'a>(&self, model: &'a Model) -> Result<Loaded<'a>> {
        self.open(model, GraphOptimizationLevel::Disable, 1).map_err(failure)
    }

    /// With every optimisation, on this many threads.
    pub fn tuned<'a>(&self, model: &'a Model, threads: usize) -> Result<Loaded<'a>> {
        self.open(model, GraphOptimizationLevel::All, threads).map_err(failure)
    }

    fn open<'a>(
        &self,
        model: &'a Model,
        level: GraphOptimizationLevel,
        threads: usize,
    ) -> ort::Result<Loaded<'a>> {
        let path = model.path.as_ref().ok_or_else(|| ort::Error::new("the model is not in a file"))?;
        let builder = || -> ort::Result<_> {
            let builder = Session::builder(&self.environment)?.with_optimization_level(level)?;
            // Idle threads that spin would slow the other side of a benchmark.
            let builder = builder.with_config_entry("session.force_spinning_stop", "1")?;
            Ok(builder.with_intra_threads(threads)?.with_log_level(LogLevel::Fatal)?)
        };
        let from_memory = |file: &[u8]| {
            let folder = path.with_file_name(".");
            builder()?
                .with_config_entry(
                    "session.model_external_initializers_file_folder_path",
                    folder.to_string_lossy(),
                )?
                .commit_from_memory(file)
        };
        let cut = model.cut_onnx_file().map_err(|error| ort::Error::new(error.cause()))?;
        let mut session = match &cut {
            Some(file) => from_memory(file)?,
            None => builder()?.commit_from_file(path)?,
        };
        let known: HashSet<&str> = session.outputs().iter().map(|output| output.name()).collect();
        let added = Vec::from_iter(
            model.outputs.iter().map(|output| &*output.name).filter(|name| !known.contains(name)),
        );
        if !added.is_empty() {
            let file = cut.as_deref().unwrap_or(&model.bytes);
            session = from_memory(&kilnc_pipeline::model::onnx_with_more_outputs(file, &added))?;
        }
        // The bindings crash on an output that is absent.
        if session.outputs().iter().any(|output| matches!(output.dtype(), ValueType::Optional(_))) {
            return Err(unsupported("an optional output"));
        }
        Ok(Loaded { session, model })
    }
}

fn library_in_python() -> Option<PathBuf> {
    // Asks for the package's place without importing it, and ignores packages in the current folder.
    const SCRIPT: &str = "import sys; del sys.path[0]; import importlib.util as u; \
                          print(u.find_spec('onnxruntime').submodule_search_locations[0])";
    [process::PYTHON, "python"].into_iter().find_map(|python| {
        let mut command = Command::new(python);
        command.args(["-X", "utf8", "-c", SCRIPT]);
        let finished = process::run(command, Duration::from_secs(30)).ok().filter(|run| run.succeeded())?;
        let files = Path::new(finished.output.lines().last()?).join("capi").read_dir().ok()?.flatten();
        let is_library = |name: &str| name.starts_with("libonnxruntime.") || name == "onnxruntime.dll";
        files.filter(|file| is_library(&file.file_name().to_string_lossy())).map(|file| file.path()).max()
    })
}

fn failure(cause: ort::Error) -> Error {
    Error::system(format!("ONNX Runtime failed: {}", kilnc_ir::escape(cause.to_string().trim())))
}

pub struct Loaded<'a> {
    session: Session,
    model: &'a Model,
}

impl Loaded<'_> {
    pub fn run(&mut self, inputs: &[Data]) -> Result<Vec<Data>> {
        let feeds = self.feeds(inputs).map_err(failure)?;
        let results = self.session.run(feeds).map_err(failure)?;
        let read =
            |name: &str| from_ort(results.get(name).ok_or_else(|| ort::Error::new("an output is missing"))?);
        self.model.outputs.iter().map(|output| read(&output.name).map_err(failure)).collect()
    }

    /// Gives a function that runs the model a number of times, and returns the seconds that one run took.
    pub fn timer(&mut self, inputs: &[Data]) -> Result<impl FnMut(u64) -> Result<f64>> {
        let feeds = self.feeds(inputs).map_err(failure)?;
        Ok(move |runs| {
            let start = Instant::now();
            for _ in 0..runs {
                let views: Vec<_> = feeds.iter().map(|(name, value)| (name.as_str(), value)).collect();
                self.session.run(views).map_err(failure)?;
            }
            Ok(start.elapsed().as_secs_f64() / runs as f64)
        })
    }

    fn feeds(&self, inputs: &[Data]) -> ort::Result<Vec<(String, DynValue)>> {
        let named = self.model.inputs.iter().zip(inputs).filter(|(_, data)| **data != Data::Optional(None));
        named.map(|(input, data)| Ok((input.name.clone(), to_ort(data)?))).collect()
    }
}

#[rustfmt::skip]
const TYPES: [(Elem, TensorElementType); 23] = {
    use TensorElementType::*;
    [
        (Elem::Bool, Bool), (Elem::I2, Int2), (Elem::I4, Int4), (Elem::I8, Int8), (Elem::I16, Int16),
        (Elem::I32, Int32), (Elem::I64, Int64), (Elem::U2, Uint2), (Elem::U4, Uint4), (Elem::U8, Uint8),
        (Elem::U16, Uint16), (Elem::U32, Uint32), (Elem::U64, Uint64), (Elem::F4E2M1, Float4E2M1),
        (Elem::F8E4M3Fn, Float8E4M3FN), (Elem::F8E4M3Fnuz, Float8E4M3FNUZ), (Elem::F8E5M2, Float8E5M2),
        (Elem::F8E5M2Fnuz, Float8E5M2FNUZ), (Elem::F8E8M0, Float8E8M0), (Elem::F16, Float16),
        (Elem::BF16, Bfloat16), (Elem::F32, Float32), (Elem::F64, Float64),
    ]
};

fn unsupported(what: impl std::fmt::Display) -> ort::Error {
    ort::Error::new(format!("{what} cannot be passed to it or from it"))
}

fn to_ort(data: &Data) -> ort::Result<DynValue> {
    Ok(match data {
        Data::Tensor(tensor) => {
            let kind = TYPES.iter().find(|entry| entry.0 == tensor.elem());
            let kind = kind.ok_or_else(|| unsupported(DataType::Elem(tensor.elem())))?.1;
            let mut value = DynTensor::new(&Allocator::default(), kind, tensor.shape().to_vec())?;
            let bytes = data::pack(tensor);
            if !bytes.is_empty() {
                // SAFETY: the value was just allocated for this type and shape, which both sides pack alike.
                unsafe { value.data_ptr_mut().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
            }
            value.into_dyn()
        }
        Data::Strings(strings) => {
            let texts: Vec<String> =
                strings.values.iter().map(|v| String::from_utf8_lossy(v).into()).collect();
            Tensor::from_string_array((strings.shape.clone(), &texts[..]))?.into_dyn()
        }
        Data::Sequence(items) if !items.is_empty() => {
            let items = items.iter().map(|item| to_ort(item)?.downcast::<DynTensorValueType>());
            Sequence::new(items.collect::<ort::Result<Vec<_>>>()?)?.into_dyn()
        }
        Data::Optional(Some(item)) => to_ort(item)?,
        Data::Map { keys, values } => {
            let number = |value: &Data| match value {
                Data::Tensor(value) if value.elem() == Elem::F32 && value.len() == 1 => {
                    Ok(value.get(0).to_f64() as f32)
                }
                other => Err(unsupported(format!("a map of {}", crate::compare::describe(other)))),
            };
            let values = Tensor::from_array((
                [values.len()],
                values.iter().map(number).collect::<ort::Result<Vec<_>>>()?,
            ))?;
            match to_ort(keys)? {
                keys if matches!(keys.dtype().tensor_type(), Some(TensorElementType::String)) => {
                    ort::value::Map::<String, f32>::new_kv(keys.downcast()?, values)?.into_dyn()
                }
                keys => ort::value::Map::<i64, f32>::new_kv(keys.downcast()?, values)?.into_dyn(),
            }
        }
        _ => return Err(unsupported(crate::compare::describe(data))),
    })
}

fn from_ort(value: &DynValue) -> ort::Result<Data> {
    fn map<K>(entries: Vec<(K, f32)>, keys: impl Fn(Vec<K>) -> Data) -> Data {
        let number = |(key, value)| (key, Data::Tensor(kilnc_ir::Tensor::scalar(value)));
        let (names, values) = entries.into_iter().map(number).unzip();
        Data::Map { keys: Box::new(keys(names)), values }
    }
    let strings = |shape, texts: Vec<String>| {
        Data::Strings(Strings { shape, values: texts.into_iter().map(Bytes::from).collect() })
    };
    Ok(match value.dtype() {
        ValueType::Tensor { ty, shape, .. } => {
            let shape: Vec<usize> = shape.iter().map(|&extent| extent as usize).collect();
            if *ty == TensorElementType::String {
                return Ok(strings(shape, value.try_extract_strings()?.1));
            }
            let elem = TYPES.iter().find(|entry| entry.1 == *ty).ok_or_else(|| unsupported(ty))?.0;
            let tensor = value.view().downcast::<DynTensorValueType>()?;
            let bytes = match (shape.iter().product::<usize>() * elem.bits() as usize).div_ceil(8) {
                0 => Vec::new(),
                // SAFETY: a tensor on the CPU holds its elements densely, and `value` outlives the copy.
                size => unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast::<u8>(), size) }.to_vec(),
            };
            Data::Tensor(data::unpack(elem, shape, bytes.into()).ok_or_else(|| unsupported(ty))?)
        }
        ValueType::Sequence(_) => {
            let items = value.try_extract_sequence::<DynValueTypeMarker>()?;
            Data::Sequence(items.iter().map(from_ort).collect::<ort::Result<_>>()?)
        }
        ValueType::Map { key: TensorElementType::String, .. } => {
            map(value.try_extract_key_values::<String, f32>()?, |keys| strings(vec![keys.len()], keys))
        }
        ValueType::Map { .. } => map(value.try_extract_key_values::<i64, f32>()?, |keys| {
            Data::Tensor(kilnc_ir::Tensor::vector(Elem::I64, keys))
        }),
        other => return Err(unsupported(other)),
    })
}
