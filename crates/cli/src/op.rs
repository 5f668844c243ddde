//! `kilnc op`.

use crate::compile::{Emit, write_programs};
use crate::{flags, terminal};
use clap::{Args, Subcommand};
use kilnc_codegen::Target;
use kilnc_ir::attr::{AttrError, Plain, Type};
use kilnc_ir::{Builder, Elem, Index, MAX_EXTENT, Port, Program, Symbol, Value};
use kilnc_ir::{Error, Result};
use kilnc_linalg::{Arguments, DeclaredOutput, Op, OpLibrary};
use kilnc_pipeline::entries::Entry;
use kilnc_pipeline::{Options, stages};
use std::path::{Path, PathBuf};

#[derive(Subcommand)]
pub enum Command {
    /// Check a file, and list its ops
    List {
        /// Op definitions, in Python, the op language or LLVM's YAML
        file: PathBuf,
    },
    /// Print ops in the op language
    Show(Selection),
    /// Print ops as LLVM's YAML
    Yaml(Selection),
    /// Write one op, for given operand types, as a C kernel or as MLIR
    #[command(after_help = EXAMPLE)]
    Compile(Compile),
}

const EXAMPLE: &str = "\
Example:
  kilnc op compile my.ops pool pool.c --type 'X=f32[batch,64]' --type 'W=f32[3]' --attr strides=2";

#[derive(Args)]
pub struct Selection {
    /// Op definitions, in Python, the op language or LLVM's YAML
    file: PathBuf,
    /// The ops to print [default: all]
    names: Vec<String>,
}

#[derive(Args)]
pub struct Compile {
    /// Op definitions, in Python, the op language or LLVM's YAML
    file: PathBuf,
    /// The op
    name: String,
    /// The C file; the header goes beside it [default: NAME.c]
    output: Option<PathBuf>,
    /// An operand's type: f32[2,n], tensor<2x?xf32>, or f32 alone for a scalar or for an output whose shape is
    /// inferred. Every input needs one
    #[arg(long = "type", value_name = "OPERAND=TYPE", value_parser = operand_type)]
    types: Vec<(String, OperandType)>,
    /// Set an attribute, or make a scalar input a constant: strides=2,1 or cast=cast_unsigned
    #[arg(long = "attr", value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, Plain)>,
    /// Start each reduction from a further input, as MLIR's `outs` does, instead of from its identity
    #[arg(long)]
    accumulate: bool,
    /// What to write to the output path
    #[arg(long, value_enum, default_value_t = Emit::C)]
    emit: Emit,
    /// The processor to write for [default: portable]
    #[arg(long, value_parser = flags::target())]
    target: Option<&'static Target>,
    /// The prefix of every symbol [default: the stem of the C file]
    #[arg(long, value_name = "NAME", value_parser = flags::model_name)]
    model_name: Option<String>,
    /// Also write the interface, sizes, kernels and arena plan as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print no summary
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Clone)]
struct OperandType {
    elem: Elem,
    /// Each a number, the name of an open dimension, or `?`.
    shape: Option<Vec<String>>,
}

pub fn execute(command: Command) -> Result<()> {
    match command {
        Command::List { file } => {
            let row = |op: &Op| {
                let summary = op.doc().and_then(|doc| doc.split("\n\n").next()).unwrap_or_default();
                vec![op.name().to_string(), summary.replace('\n', " ")]
            };
            terminal::print(&terminal::table("<<", &load(&file, &[])?.iter().map(row).collect::<Vec<_>>()))
        }
        Command::Show(Selection { file, names }) => {
            let ops = load(&file, &names)?;
            terminal::print(&ops.iter().fold(Op::text_header(), |text, op| format!("{text}\n{op}")))
        }
        Command::Yaml(Selection { file, names }) => {
            terminal::print(&load(&file, &names)?.iter().map(Op::to_yaml).collect::<Result<String, _>>()?)
        }
        Command::Compile(arguments) => compile(arguments),
    }
}

fn load(file: &Path, names: &[String]) -> Result<Vec<Op>> {
    select(&library(file)?, file, names)
}

fn library(file: &Path) -> Result<OpLibrary> {
    let mut library = OpLibrary::default();
    crate::op_files::add(&mut library, file)?;
    Ok(library)
}

/// The ops with these names; with none, all.
fn select(library: &OpLibrary, file: &Path, names: &[String]) -> Result<Vec<Op>> {
    let find = |name: &String| {
        let missing = || format!("{0} has no op '{name}'; `kilnc op list {0}` lists them", file.display());
        library.get(name).cloned().ok_or_else(|| Error::new(missing()))
    };
    if names.is_empty() { Ok(library.ops().to_vec()) } else { names.iter().map(find).collect() }
}

fn compile(arguments: Compile) -> Result<()> {
    let library = library(&arguments.file)?;
    let op = select(&library, &arguments.file, std::slice::from_ref(&arguments.name))?.remove(0);
    let output = arguments
        .output
        .clone()
        .unwrap_or_else(|| Path::new(op.name()).with_extension(arguments.emit.extension()));
    let mut options = Options::default();
    options.custom.library = library;
    options.back.target = arguments.target.unwrap_or(Target::portable());
    let program = stages::checked(program(&op, &arguments, &options)?, "instantiation")?;
    let destination = crate::compile::Destination {
        package: None,
        testbench: None,
        self_test: None,
        attachments: Vec::new(),
        emit: arguments.emit,
        output,
        model_name: arguments.model_name,
        report: arguments.report,
        quiet: arguments.quiet,
    };
    write_programs(vec![Entry::main(program)], None, options, destination)
}

/// The op alone. Its inputs come first, then the starting values of reductions, then its outputs.
fn program(op: &Op, arguments: &Compile, options: &Options) -> Result<Program> {
    let parameters = op.parameters();
    for (position, (name, _)) in arguments.types.iter().enumerate() {
        if !parameters.iter().any(|parameter| parameter.name == name) {
            let known: Vec<&str> = parameters.iter().map(|parameter| parameter.name).collect();
            return Err(Error::new(format!("{} has no operand '{name}'", op.name()))
                .remedy(format!("it has {}", known.join(", "))));
        } else if arguments.types[..position].iter().any(|earlier| earlier.0 == *name) {
            return Err(Error::new(format!("--type {name} is given twice")));
        }
    }
    let mut dims = Vec::new();
    let mut inputs = Vec::new();
    let mut starts = Vec::new();
    let mut given = Arguments { attributes: arguments.attributes.clone(), ..Arguments::default() };
    for parameter in &parameters {
        let name = parameter.name;
        let ty = arguments.types.iter().find(|ty| ty.0 == name).map(|ty| &ty.1);
        let shape = ty.and_then(|ty| ty.shape.as_ref()).map(|shape| extents(name, shape, &mut dims));
        let needed = |why: &str| {
            Error::new(format!("{why} needs the type of '{name}', as in --type '{name}=f32[2,3]'"))
        };
        if parameter.is_output {
            let mut initial = None;
            if arguments.accumulate && parameter.is_reduced {
                let (ty, shape) = ty.zip(shape.as_ref()).ok_or_else(|| needed("--accumulate"))?;
                let start = initial.insert(Value::new(ty.elem, shape));
                starts.push(Port::tensor(&format!("{name}_initial"), start.clone()));
            }
            let shape = shape.map(|shape| shape.into_iter().map(Some).collect());
            given.outputs.push(DeclaredOutput { elem: ty.map(|ty| ty.elem), shape, initial });
        } else if !arguments.attributes.iter().any(|attribute| attribute.0 == name) {
            let input = Value::new(ty.ok_or_else(|| needed(op.name()))?.elem, &shape.unwrap_or_default());
            inputs.push(Port::tensor(name, input.clone()));
            given.inputs.push(input);
        }
    }
    inputs.append(&mut starts);
    let mut builder = Builder::default();
    builder.set_origin(op.name(), "", Default::default());
    let results = op.instantiate(&mut builder, &options.custom.registry, &given)?;
    let names = parameters.iter().filter(|parameter| parameter.is_output).map(|parameter| parameter.name);
    let outputs: Vec<Port> = names.zip(results).map(|(name, value)| Port::tensor(name, value)).collect();
    for port in inputs.iter().chain(&outputs) {
        let count = port.shape.iter().map(|extent| extent.range().min.max(1) as f64).product::<f64>();
        if count > MAX_EXTENT as f64 {
            return Err(Error::new(format!("'{}' has more than {MAX_EXTENT} elements", port.name)));
        }
    }
    Ok(builder.finish(dims, inputs, outputs))
}

/// Adds the open dimensions that are new to `dims`.
fn extents(operand: &str, shape: &[String], dims: &mut Vec<Symbol>) -> Vec<Index> {
    let extent = |(axis, word): (usize, &String)| {
        if let Ok(size) = word.parse::<i64>() {
            return size.into();
        }
        let name = if word == "?" { format!("{operand}:{axis}") } else { word.clone() };
        let position = dims.iter().position(|dim| dim.name() == name).unwrap_or_else(|| {
            dims.push(Symbol::open(&name, 1, None));
            dims.len() - 1
        });
        dims[position].index()
    };
    shape.iter().enumerate().map(extent).collect()
}

fn operand_type(text: &str) -> Result<(String, OperandType), String> {
    let (name, text) = text.split_once('=').ok_or("expected OPERAND=TYPE, as in A=f32[2,3]")?;
    let (element, shape) = match (text.parse(), text.split_once('[')) {
        (Ok(Type::Tensor(shape, element)), _) => {
            let words = shape.iter().map(|extent| extent.map_or("?".to_string(), |size| size.to_string()));
            (element.to_string(), Some(words.collect::<Vec<_>>()))
        }
        (_, Some((element, rest))) => {
            let words = rest.trim_end().strip_suffix(']').ok_or("the shape lacks its closing ]")?.trim();
            (
                element.to_string(),
                Some(words.split_terminator(',').map(|word| word.trim().to_string()).collect()),
            )
        }
        _ => (text.to_string(), None),
    };
    let is_name = |word: &str| {
        word.starts_with(char::is_alphabetic) && word.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let is_extent =
        |word: &&String| *word == "?" || is_name(word) || word.parse().is_ok_and(|size: i32| size >= 0);
    if let Some(word) = shape.iter().flatten().find(|word| !is_extent(word)) {
        return Err(format!("'{word}' is not an extent: give a whole number below 2^31, a name or ?"));
    }
    let elem = kilnc_linalg::element_type(&element.trim().replace("ui", "u"));
    let elem = elem.ok_or("the element types are f32, f64, f16, bf16, bool, i8 to i64 and u8 to u64")?;
    Ok((name.to_string(), OperandType { elem, shape }))
}

fn attribute(text: &str) -> Result<(String, Plain), AttrError> {
    let (name, value) =
        text.split_once('=').ok_or(AttrError::new("expected NAME=VALUE, as in strides=2,1"))?;
    Ok((name.to_string(), value.parse()?))
}
