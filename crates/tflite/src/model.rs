//! A file as read: every index is in range, and every constant's bytes match its shape. The numbers of fields are
//! those of TFLite's `schema.fbs`.

use crate::blocks::Blocks;
use crate::compressed::{self, Listed};
use crate::flatbuffer::{Table, damaged};
use crate::part::{self, Excerpt};
use crate::{ops, sparse};
use bytes::Bytes;
use kilnc_ir::{Elem, Error, MAX_EXTENT, Result, Tensor, ensure};
use kilnc_nn::Part;
use kilnc_nn::data::{element_count, unpack};
use kilnc_nn::limits::RANK;
use kilnc_nn::types::list;
use std::collections::{HashMap, HashSet};

pub struct Model {
    pub(crate) description: String,
    /// The first is the main one. Those that it does not call are empty.
    pub(crate) subgraphs: Vec<Subgraph>,
    /// The signature that the main graph is.
    pub(crate) signature: Option<String>,
    /// The names of the signatures that are not the main graph.
    pub(crate) other_signatures: Vec<String>,
    pub excerpt: Excerpt,
}

#[derive(Default)]
pub(crate) struct Subgraph {
    pub tensors: Vec<Declaration>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub nodes: Vec<Node>,
    /// The tensors that could not be read, and why. No node that is compiled uses one.
    unreadable: Vec<(usize, Error)>,
}

pub(crate) struct Declaration {
    /// Unique in its subgraph.
    pub name: String,
    pub elem: Elem,
    /// The handle of a variable, which stands as an `I32`.
    pub is_resource: bool,
    /// Two floats, which stand as the halves of a `U64`, so that whatever moves elements moves them together.
    pub is_complex: bool,
    pub shape: Vec<usize>,
    /// The axes on which `shape` holds only a placeholder.
    pub open_axes: Vec<usize>,
    pub data: Option<Tensor>,
    pub is_variable: bool,
    pub scales: Scales,
    /// In place of `scales`.
    pub blocks: Option<Blocks>,
    /// False where an empty `shape` only means that the converter did not know it.
    pub has_rank: bool,
}

/// Empty, or one for the whole tensor, or one for each position of `axis`.
#[derive(Clone, Default)]
pub(crate) struct Scales {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub axis: usize,
}

pub(crate) struct Node {
    pub operator: String,
    pub is_custom: bool,
    /// `None` is an optional operand left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// Tensors that only hold the scales of values inside the node.
    pub intermediates: Vec<usize>,
    /// Their code in the union `BuiltinOptions`, or [`SECOND_UNION`] more than that in `BuiltinOptions2`, and their table.
    pub options: Option<(u16, Table)>,
    pub custom_options: Bytes,
}

pub fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

pub(crate) const SECOND_UNION: u16 = 256;

/// The converter keeps the tensor lists of a recurrent layer when it does not know the batch.
pub(crate) const TENSOR_LIST_REMEDY: &str =
    "convert the model with a fixed batch, as in keras.Input(shape, batch_size=1), or export it to ONNX";

const CUSTOM: i32 = 32;
const COMPLEX64: u8 = 8;
const RESOURCE: u8 = 13;

/// `TensorType`.
#[rustfmt::skip]
const TYPES: [(u8, Elem); 20] = [
    (0, Elem::F32), (1, Elem::F16), (2, Elem::I32), (3, Elem::U8), (4, Elem::I64), (6, Elem::Bool), (7, Elem::I16),
    (9, Elem::I8), (10, Elem::F64), (12, Elem::U64), (RESOURCE, Elem::I32), (15, Elem::U32), (16, Elem::U16),
    (17, Elem::I4), (18, Elem::BF16), (19, Elem::I2), (20, Elem::U4), (21, Elem::F8E4M3Fn), (22, Elem::F8E5M2),
    (COMPLEX64, Elem::U64),
];

impl Model {
    /// Weights are not copied.
    pub fn read(bytes: Bytes) -> Result<Model> {
        Model::read_part(bytes, &Part::default())
    }

    /// What lies outside the part may have any operators and types.
    pub fn read_part(bytes: Bytes, part: &Part) -> Result<Model> {
        let root = Table::root(bytes)?;
        let version = root.number::<u32>(0)?;
        if version != 3 {
            return Err(Error::new(format!(
                "the file has version {version} of TFLite's schema, and kilnc reads version 3"
            ))
            .remedy("convert the model again"));
        }
        let operators: Vec<_> = root.tables(1)?.iter().map(operator).collect::<Result<_>>()?;
        let buffers: Vec<_> = root.tables(4)?.iter().map(buffer).collect::<Result<_>>()?;
        let listed = compressed::listed_tensors(&root, &buffers)?;
        let mut subgraphs: Vec<_> = root
            .tables(2)?
            .iter()
            .enumerate()
            .map(|(number, table)| subgraph(table, &operators, &buffers, listed.get(&number)))
            .collect::<Result<_>>()?;
        if subgraphs.is_empty() {
            return Err(damaged("it holds no graph"));
        }
        let signatures = part::signatures(&root)?;
        let excerpt = part::select(&mut subgraphs, &signatures, part)?;
        subgraphs.iter().try_for_each(Subgraph::check_used_tensors)?;
        let own = signatures.iter().find(|(_, subgraph)| *subgraph == excerpt.subgraph);
        let signature = own.map(|(name, _)| name.clone());
        let others = signatures.into_iter().filter(|(_, subgraph)| *subgraph != excerpt.subgraph);
        let other_signatures = others.map(|(name, _)| name).collect();
        Ok(Model { description: root.text(3)?, subgraphs, signature, other_signatures, excerpt })
    }
}

impl Subgraph {
    fn check_used_tensors(&self) -> Result<()> {
        let mut used = HashSet::<&usize>::from_iter(self.inputs.iter().chain(&self.outputs));
        for node in &self.nodes {
            used.extend(node.inputs.iter().flatten().chain(&node.outputs).chain(&node.intermediates));
        }
        match self.unreadable.iter().find(|(tensor, _)| used.contains(tensor)) {
            Some((_, error)) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

impl Declaration {
    /// A float with no shape and no data.
    fn blank(name: &str) -> Declaration {
        Declaration {
            name: name.into(),
            elem: Elem::F32,
            is_resource: false,
            is_complex: false,
            shape: Vec::new(),
            open_axes: Vec::new(),
            data: None,
            is_variable: false,
            scales: Scales::default(),
            blocks: None,
            has_rank: true,
        }
    }
}

/// Its name, and whether it is a custom one.
fn operator(code: &Table) -> Result<(String, bool)> {
    // Codes up to 127 are also kept in a byte, which old files have alone.
    let number = code.number::<i32>(3)?.max((code.number::<u8>(0)? as i8).into());
    let name =
        usize::try_from(number).ok().and_then(|n| include_str!("builtins.txt").split_whitespace().nth(n));
    Ok(match number {
        CUSTOM => (code.text(1)?, true),
        _ => (name.map_or_else(|| format!("number {number}"), String::from), false),
    })
}

fn builtin_options(node: &Table) -> Result<Option<(u16, Table)>> {
    let (code, field) = match (node.number::<u8>(3)?, node.number::<u8>(11)?) {
        (0, 0) => return Ok(None),
        (0, second) => (SECOND_UNION + u16::from(second), 12),
        (first, _) => (first.into(), 4),
    };
    Ok(node.table(field)?.map(|table| (code, table)))
}

/// Large files keep their data behind the FlatBuffer.
fn buffer(table: &Table) -> Result<Bytes> {
    match table.number::<u64>(1)? {
        0 | 1 => table.bytes(0),
        offset => table.slice(offset as usize, table.number::<u64>(2)? as usize),
    }
}

fn subgraph(
    table: &Table,
    operators: &[(String, bool)],
    buffers: &[Bytes],
    listed: Option<&HashMap<usize, Listed>>,
) -> Result<Subgraph> {
    let mut tensors = Vec::new();
    let mut unreadable = Vec::new();
    let mut names = HashSet::new();
    let tensor_tables = table.tables(0)?;
    for (number, tensor) in tensor_tables.iter().enumerate() {
        let mut name = tensor.text(3)?;
        while name.is_empty() || !names.insert(name.clone()) {
            name = format!("{}_{number}", if name.is_empty() { "tensor" } else { &name });
        }
        let compression = listed.and_then(|listed| listed.get(&number));
        tensors.push(declaration(tensor, &name, buffers, compression).unwrap_or_else(|error| {
            unreadable.push((number, error.within(format!("tensor '{name}'"))));
            Declaration::blank(&name)
        }));
    }
    for (number, tensor) in tensor_tables.iter().enumerate() {
        match blocks(tensor, &tensors[number], &tensors) {
            Ok(blocks) => tensors[number].blocks = blocks,
            Err(error) => {
                unreadable.push((number, error.within(format!("tensor '{}'", tensors[number].name))))
            }
        }
    }
    let index = |number: i32| {
        let known = usize::try_from(number).ok().filter(|&number| number < tensors.len());
        known.ok_or_else(|| damaged(format!("it names tensor {number} of {}", tensors.len())))
    };
    let indices =
        |table: &Table, field: u16| table.numbers(field)?.into_iter().map(index).collect::<Result<Vec<_>>>();
    let node = |table: &Table| {
        let code = operators.get(table.number::<u32>(0)? as usize);
        let (operator, is_custom) = code.cloned().ok_or_else(|| damaged("a node has no operator"))?;
        let optional = |number| (number != -1).then(|| index(number)).transpose();
        Ok(Node {
            operator,
            is_custom,
            inputs: table.numbers(1)?.into_iter().map(optional).collect::<Result<_>>()?,
            outputs: indices(table, 2)?,
            intermediates: indices(table, 8)?,
            options: builtin_options(table)?,
            custom_options: match table.number::<u64>(9)? {
                0 | 1 => table.bytes(5)?,
                offset => table.slice(offset as usize, table.number::<u64>(10)? as usize)?,
            },
        })
    };
    let nodes: Vec<Node> = table.tables(3)?.iter().map(node).collect::<Result<_>>()?;
    let inputs = indices(table, 1)?;
    let outputs = indices(table, 2)?;
    for node in nodes.iter().filter(|node| node.is_custom) {
        for &output in &node.outputs {
            ops::correct_custom_output(
                node,
                &mut tensors[output],
                tensor_tables[output].number::<u8>(8)? != 0,
            );
        }
    }
    Ok(Subgraph { inputs, outputs, nodes, tensors, unreadable })
}

/// Other tensors hold the scales of blocks, so those are read last.
fn blocks(tensor: &Table, own: &Declaration, tensors: &[Declaration]) -> Result<Option<Blocks>> {
    /// In the union `QuantizationDetails`.
    const BLOCKWISE: u8 = 2;
    let Some(quantization) = tensor.table(4)? else { return Ok(None) };
    match (quantization.number::<u8>(4)?, quantization.table(5)?) {
        (0, _) => Ok(None),
        (BLOCKWISE, Some(details)) => Blocks::read(&details, own, tensors).map(Some),
        _ => Err(Error::new("custom quantisation, and scales along several axes, are not supported")
            .remedy("quantise the model by tensor, by channel or in blocks")),
    }
}

fn declaration(
    table: &Table,
    name: &str,
    buffers: &[Bytes],
    compression: Option<&Listed>,
) -> Result<Declaration> {
    let unsupported =
        |what: &str, remedy: &str| Err(Error::new(format!("{what} are not supported")).remedy(remedy));
    let code = table.number::<u8>(1)?;
    let Some(&(_, elem)) = TYPES.iter().find(|entry| entry.0 == code) else {
        let kind = match code {
            5 => "strings",
            11 => "complex numbers of 128 bits",
            14 => return unsupported("tensor lists", TENSOR_LIST_REMEDY),
            _ => return Err(damaged(format!("a tensor has the unknown type {code}"))),
        };
        return unsupported(kind, "export the model to ONNX, or without them");
    };
    if table.number::<u32>(10)? != 0 {
        return unsupported("weights in another file", "convert the model to one file");
    }
    let extents = table.numbers::<i32>(0)?;
    if extents.len() > RANK || extents.iter().any(|&extent| extent < 0) {
        return Err(damaged(format!(
            "a tensor has the shape {}",
            list(&extents[..extents.len().min(RANK + 1)])
        )));
    }
    let shape = Vec::from_iter(extents.iter().map(|&extent| extent as usize));
    let count = element_count(&Vec::from_iter(shape.iter().map(|&extent| extent.max(1))));
    ensure!(
        count.is_some_and(|count| count as u64 <= MAX_EXTENT as u64),
        "{} exceeds the limit of {MAX_EXTENT} elements",
        list(&shape)
    );
    let bytes = match table.number::<u32>(2)? as usize {
        0 => buffers.first().cloned().unwrap_or_default(),
        number => buffers
            .get(number)
            .cloned()
            .ok_or_else(|| damaged(format!("it names buffer {number} of {}", buffers.len())))?,
    };
    let mut scales = Scales::default();
    if let Some(table) = table.table(4)?
        && table.number::<u8>(4)? == 0
    {
        // TFLite Micro's own models give vectors the axis of the layer's weights.
        let axis = if shape.len() == 1 { 0 } else { table.number::<u32>(6)? as usize };
        scales = Scales { scales: table.numbers(2)?, zero_points: table.numbers(3)?, axis };
    }
    let signature = table.numbers::<i32>(7)?;
    let open_axes = (0..signature.len().min(RANK)).filter(|&axis| signature[axis] < 0).collect();
    let is_variable = table.number::<u8>(5)? != 0;
    let mut declared = Declaration {
        elem,
        is_resource: code == RESOURCE,
        is_complex: code == COMPLEX64,
        shape,
        open_axes,
        is_variable,
        scales,
        ..Declaration::blank(name)
    };
    declared.data = if let Some(sparsity) = table.table(6)? {
        Some(sparse::densify(&sparsity, elem, &declared.shape, bytes)?)
    } else if let Some(compression) = compression {
        table.allow_expansion(count.unwrap_or(0).saturating_mul(elem.bytes()))?;
        Some(compression.decode(&bytes, &declared)?)
    } else if bytes.is_empty() && !declared.shape.contains(&0) {
        None
    } else {
        Some(constant(elem, &declared.shape, bytes)?)
    };
    Ok(declared)
}

fn constant(elem: Elem, shape: &[usize], bytes: Bytes) -> Result<Tensor> {
    let length = bytes.len();
    let tensor = unpack(elem, shape.to_vec(), bytes);
    let tensor =
        tensor.ok_or_else(|| damaged(format!("{elem}{} has {length} bytes of data", list(shape))))?;
    Ok(if elem == Elem::Bool { Tensor::new(elem, shape, tensor.iter()) } else { tensor })
}
