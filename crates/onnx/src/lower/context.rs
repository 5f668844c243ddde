//! What a lowering works with: the node's operands and attributes, and (by `Deref`) the IR's builder.

use super::functions::Closure;
use super::growth::InnerLoops;
use super::reads::Reads;
use super::splitting::{Question, Start};
use super::{Checks, Operand, Options, StringTensor};
use crate::data::Data;
use crate::model::{Attribute, Graph, Model, Node};
use crate::schema::Schema;
use crate::types::{DataType, Type, list};
use crate::{Error, Result, bail, ensure};
use bytes::Bytes;
use kilnc_ir::{Builder, Elem, Expr, Index, Status, Symbol, Value};
use kilnc_nn::sizes::{Sizes, Sizing};
use kilnc_nn::{CustomOps, QuantizedValues};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

pub(super) type Scope = HashMap<String, Operand>;

pub struct Context<'a> {
    pub model: &'a Model,
    pub options: &'a Options,
    pub(super) custom: &'a dyn CustomOps,
    pub(super) quantized: QuantizedValues,
    pub(super) builder: Builder,
    pub(super) warnings: Vec<Error>,
    pub(super) current: Current,
    /// The graphs around the node, outermost first, up to the nearest function.
    pub(super) scopes: Vec<Scope>,
    /// The attributes of the innermost function call.
    pub(super) bindings: BTreeMap<String, Attribute>,
    /// The graphs that the calls around the node were given.
    pub(super) closures: Vec<Closure>,
    /// Subgraphs and function calls around the node, and the main graph.
    pub(super) depth: usize,
    pub(super) nodes_lowered: u64,
    /// The open dimensions of the inputs.
    pub(super) dims: Vec<Symbol>,
    /// What holds in the case that is being lowered, where a graph is split.
    pub(super) facts: Vec<(Expr, bool)>,
    /// What the node that failed would need to know.
    pub(super) question: Option<Question>,
    /// `None` outside any loop.
    pub(super) inner_loops: Option<InnerLoops>,
    pub(super) sizes: Sizes,
    /// Why the interface's largest extent was first taken for a capacity, and that extent.
    pub(super) assumed_capacity: Option<(Error, i64)>,
    /// The declared types of the model's outputs.
    pub(super) output_types: HashMap<&'a String, &'a Type>,
    /// The `F32` tensors that `F16` ones are rounded from.
    pub(super) unrounded: HashMap<Value, Value>,
}

/// The node that is being lowered, with references to a function's attributes resolved.
#[derive(Default)]
pub(super) struct Current {
    pub node: Node,
    pub schema: Option<&'static Schema>,
    pub inputs: Vec<Option<Operand>>,
    pub moves_strings: bool,
    pub reads: Reads,
    pub start: Start,
    /// Whether it was given a capacity that its own arithmetic does not prove.
    pub imposes_capacity: Cell<bool>,
}

impl Deref for Context<'_> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Context<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Checks for Context<'_> {
    fn bounded(&mut self, size: Index, bound: &Index) -> Result<Index> {
        self.bounded_size(size, bound)
    }

    fn check_limits(&self, elem: Elem, shape: &[Index]) -> Result<()> {
        self.check_size(elem, shape)
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(
        model: &'a Model,
        options: &'a Options,
        custom: &'a dyn CustomOps,
        sizes: Sizes,
    ) -> Self {
        Context {
            model,
            options,
            custom,
            quantized: QuantizedValues::default(),
            builder: Builder::default(),
            warnings: Vec::new(),
            current: Current::default(),
            scopes: Vec::new(),
            bindings: BTreeMap::new(),
            closures: Vec::new(),
            depth: 0,
            nodes_lowered: 0,
            dims: Vec::new(),
            facts: Vec::new(),
            question: None,
            inner_loops: None,
            sizes,
            assumed_capacity: None,
            output_types: model
                .outputs()
                .iter()
                .filter_map(|port| Some((&port.name, port.declared.as_ref()?)))
                .collect(),
            unrounded: HashMap::new(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.current.node
    }

    /// The version of the node's domain that the model imports.
    pub fn opset(&self) -> i64 {
        self.node().opset
    }

    pub fn is_in_main_graph(&self) -> bool {
        self.depth == 1
    }

    /// Whether the node names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node().outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    /// Whether some of the inputs are strings that stand as numbers.
    pub fn is_moving_strings(&self) -> bool {
        self.current.moves_strings
    }

    /// The type that the main graph declares for one of the node's outputs, as its own output or as a hint.
    pub fn declared_output(&self, output: usize) -> Option<&Type> {
        if self.depth != 1 {
            return None;
        }
        let name = self.node().outputs.get(output)?;
        self.output_types.get(name).copied().or(self.model.graph.hints.get(name))
    }

    /// Tells the user of an assumption about this node.
    pub fn warn(&mut self, warning: Error) {
        let warning = self.node().blamed(warning);
        // A loop's body is lowered more than once, and a long list would not be read.
        if self.warnings.len() < 20 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// Inputs, by position.
impl Context<'_> {
    pub fn input_count(&self) -> usize {
        self.current.inputs.len()
    }

    pub fn has_input(&self, n: usize) -> bool {
        matches!(self.current.inputs.get(n), Some(Some(_)))
    }

    /// The specification's name for an input, for messages.
    pub fn input_name(&self, n: usize) -> String {
        self.current.schema.map_or(format!("input {n}"), |schema| format!("input {}", schema.input_name(n)))
    }

    /// An input of any kind.
    pub fn operand(&self, n: usize) -> Result<Operand> {
        self.current.reads.note_input(n);
        match self.current.inputs.get(n) {
            Some(Some(operand)) => Ok(operand.clone()),
            _ => bail!("{} is missing", self.input_name(n)),
        }
    }

    /// The inputs from `first` on, of any kind.
    pub fn operands(&self, first: usize) -> Result<Vec<Operand>> {
        (first..self.input_count()).map(|n| self.operand(n)).collect()
    }

    /// A tensor of numbers.
    pub fn input(&self, n: usize) -> Result<Value> {
        self.operand(n)?.tensor().cloned()
    }

    pub fn optional(&self, n: usize) -> Result<Option<Value>> {
        self.has_input(n).then(|| self.input(n)).transpose()
    }

    /// The inputs from `first` on, all tensors of numbers.
    pub fn inputs(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.input_count()).map(|n| self.input(n)).collect()
    }

    /// A tensor of numbers whose rank is in a range, such as `2..=2` or `3..`.
    pub fn ranked(&self, n: usize, ranks: impl std::ops::RangeBounds<usize>) -> Result<Value> {
        let value = self.input(n)?;
        if ranks.contains(&value.rank()) {
            return Ok(value);
        }
        let allowed: Vec<usize> = (0..=crate::limits::RANK).filter(|rank| ranks.contains(rank)).collect();
        let needed = match allowed[..] {
            [only] => format!("{only}"),
            [least, .., crate::limits::RANK] => format!("at least {least}"),
            _ => format!("one of {}", list(&allowed)),
        };
        let cause = format!("{} has rank {}, and must have rank {needed}", self.input_name(n), value.rank());
        Err(Error::new(cause).always(Status::ShapeMismatch))
    }

    pub fn string_input(&self, n: usize) -> Result<StringTensor> {
        match self.operand(n)? {
            Operand::Strings(strings) => Ok(strings),
            other => bail!("a tensor of strings is needed, not {other}"),
        }
    }

    /// The one element of an input, whatever its rank.
    pub fn scalar(&mut self, n: usize) -> Result<Expr> {
        let value = self.input(n)?;
        let name = self.input_name(n);
        self.only_element(&value, &name)
    }

    pub fn optional_scalar(&mut self, n: usize) -> Result<Option<Expr>> {
        self.has_input(n).then(|| self.scalar(n)).transpose()
    }
}

macro_rules! attribute_getters {
    ($($required:ident $optional:ident: $variant:ident => $type:ty;)*) => {$(
        /// The attribute, or else the schema's default.
        pub fn $optional(&self, name: &str) -> Option<$type> {
            if let Attribute::$variant(value) = self.attribute(name)? { Some(value.clone()) } else { None }
        }

        /// The attribute, or else the schema's default, or else an error.
        pub fn $required(&self, name: &str) -> Result<$type> {
            self.$optional(name).ok_or_else(|| Error::new(format!("attribute '{name}' is missing")))
        }
    )*};
}

/// Attributes, by name.
impl Context<'_> {
    attribute_getters! {
        int opt_int: Int => i64;
        float opt_float: Float => f32;
        ints opt_ints: Ints => Vec<i64>;
        floats opt_floats: Floats => Vec<f32>;
        bytes opt_bytes: String => Bytes;
        strings opt_strings: Strings => Vec<Bytes>;
        data opt_data: Tensor => Data;
        graph opt_graph: Graph => Arc<Graph>;
    }

    /// The attribute, or else the schema's default.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.current.reads.note_attribute(name);
        self.node().attributes.get(name).or_else(|| self.current.schema?.default(name))
    }

    /// [`Checks::normal_axis`] of an attribute.
    pub fn axis(&self, attribute: &str, rank: usize) -> Result<usize> {
        self.normal_axis(self.int(attribute)?, rank)
    }

    /// Whether the node itself gives the attribute.
    pub fn has(&self, name: &str) -> bool {
        self.node().attributes.contains_key(name)
    }

    /// Whether an integer attribute is there and not 0.
    pub fn flag(&self, name: &str) -> bool {
        self.opt_int(name).is_some_and(|value| value != 0)
    }

    /// An integer attribute from 1 to [`kilnc_ir::MAX_EXTENT`].
    pub fn positive(&self, name: &str) -> Result<i64> {
        let value = self.int(name)?;
        ensure!((1..=kilnc_ir::MAX_EXTENT).contains(&value), "attribute '{name}' is out of range: {value}");
        Ok(value)
    }

    /// A string attribute that must be one of the choices; the first, where it has no value and no default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(given) = self.opt_bytes(name) else { return Ok(choices[0]) };
        choices.iter().copied().find(|choice| choice.as_bytes() == given).ok_or_else(|| {
            let given = String::from_utf8_lossy(&given);
            Error::new(format!("attribute '{name}' is '{given}', and must be one of: {}", choices.join(", ")))
        })
    }

    /// An attribute that holds a `TensorProto.DataType`.
    pub fn data_type(&self, name: &str) -> Result<Option<DataType>> {
        self.opt_int(name).map(crate::types::data_type).transpose()
    }
}
