//! Walks subgraphs, and gives a lowering its node's operands and options and (by `Deref`) the IR's builder.

use crate::flatbuffer::damaged;
use crate::model::{Declaration, Model, Node, Subgraph};
use crate::operand::{Affine, Operand};
use crate::ops::{self, Excerpt};
use crate::options::NodeOptions;
use crate::reads::Reads;
use crate::variables::{Key, Variables};
use kilnc_ir::{
    Builder, Elem, Error, Expr, Index, MAX_EXTENT, OriginKind, Result, Scalar, Tensor, Value, bail, ensure,
};
use kilnc_nn::limits::{EXPANDED_NODES, RANK};
use kilnc_nn::sizes::{Sizes, Sizing};
use kilnc_nn::types::list;
use kilnc_nn::{Checks, CustomOps, Options, QuantizedValues};
use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::ops::{Deref, DerefMut, RangeBounds};
use std::rc::Rc;

/// Subgraphs that call one another.
const CALL_NESTING: usize = 30;

/// Each call of a subgraph is lowered anew, so nested calls can double the work at each level. This many nodes are
/// allowed to any model, and this many more for each that the file holds.
const FREE_NODES: u64 = 50_000;
const CALLS_PER_NODE: u64 = 32;

fn most_nodes(model: &Model) -> u64 {
    let in_file: usize = model.subgraphs.iter().map(|graph| graph.nodes.len()).sum();
    (FREE_NODES + CALLS_PER_NODE * in_file as u64).min(EXPANDED_NODES)
}

pub struct Context<'a> {
    pub model: &'a Model,
    pub flags: &'a Options,
    pub custom: &'a dyn CustomOps,
    pub builder: Builder,
    /// Whether sums are rescaled as TFLite Micro does it.
    pub is_exact: bool,
    pub warnings: Vec<Error>,
    pub variables: Variables,
    pub quantized: QuantizedValues,
    /// Whether this is the subgraph of a `CALL_ONCE`, whose assignments give the values after a reset.
    pub is_initializing: bool,
    /// The variables that each loop was found to write, by its two subgraphs and the handles that it is given.
    pub loop_writes: HashMap<([usize; 2], Vec<i64>), BTreeSet<Key>>,
    pub sizes: Sizes,
    /// What the result of each SLICE is a part of.
    pub excerpts: HashMap<Value, Excerpt>,
    /// Whether some extent is a count of elements or of a loop's steps.
    pub has_counted_sizes: bool,
    pub stored_shapes: StoredShapes,
    /// From the main subgraph inwards.
    frames: Vec<Frame>,
    nodes_lowered: u64,
    most_nodes: u64,
}

/// How the shapes in the file stand to the computed ones, where the two have as many elements.
#[derive(Clone, Copy, PartialEq)]
pub enum StoredShapes {
    Agree,
    Differ,
    /// They replace the computed ones, as in TFLite Micro.
    Prevail,
}

struct Frame {
    subgraph: usize,
    node: usize,
    /// What the lowering of that node has read of it.
    reads: Rc<Reads>,
    /// See [`Sizing::impose_capacity`].
    imposes_capacity: Cell<bool>,
    values: HashMap<usize, Value>,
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

    fn check_limits(&self, _: Elem, shape: &[Index]) -> Result<()> {
        ensure!(shape.len() <= RANK, "rank {} exceeds the limit of {RANK}", shape.len());
        self.check_formulas(shape)?;
        let capacities = Vec::from_iter(shape.iter().map(|extent| extent.capacity().range().max.max(1)));
        if capacities.iter().map(|&extent| extent as f64).product::<f64>() > MAX_EXTENT as f64 {
            let error =
                Error::new(format!("{} exceeds the limit of {MAX_EXTENT} elements", list(&capacities)));
            let is_fixed = shape.iter().all(|extent| extent.as_const().is_some());
            return Err(if is_fixed {
                error
            } else {
                error.remedy("this is its capacity; lower it with --max-dim")
            });
        }
        Ok(())
    }
}

impl<'a> Context<'a> {
    pub fn new(
        model: &'a Model,
        options: &'a Options,
        custom: &'a dyn CustomOps,
        sizes: Sizes,
    ) -> Context<'a> {
        Context {
            model,
            flags: options,
            custom,
            builder: Builder::default(),
            is_exact: options.exact_requantization != Some(false),
            warnings: Vec::new(),
            variables: Variables::default(),
            quantized: QuantizedValues::default(),
            is_initializing: false,
            loop_writes: HashMap::new(),
            sizes,
            excerpts: HashMap::new(),
            has_counted_sizes: false,
            stored_shapes: StoredShapes::Agree,
            frames: Vec::new(),
            nodes_lowered: 0,
            most_nodes: most_nodes(model),
        }
    }

    pub fn subgraph(&self, number: usize) -> Result<&'a Subgraph> {
        self.model.subgraphs.get(number).ok_or_else(|| damaged(format!("it has no subgraph {number}")))
    }

    /// Lowers a subgraph, and gives its outputs.
    pub fn call(&mut self, subgraph: usize, arguments: Vec<Value>) -> Result<Vec<Value>> {
        let graph = self.subgraph(subgraph)?;
        ensure!(
            self.frames.iter().all(|frame| frame.subgraph != subgraph),
            "subgraph {subgraph} calls itself"
        );
        ensure!(
            self.frames.len() < CALL_NESTING,
            "subgraphs are nested deeper than the limit of {CALL_NESTING}"
        );
        let given = arguments.len();
        let taken = graph.inputs.len();
        ensure!(given == taken, "subgraph {subgraph} has {taken} inputs, and is given {given}");
        self.frames.push(Frame {
            subgraph,
            node: 0,
            reads: Rc::default(),
            imposes_capacity: Cell::new(false),
            values: HashMap::new(),
        });
        let lower = || {
            graph.inputs.iter().zip(arguments).try_for_each(|(&tensor, value)| self.define(tensor, value))?;
            for (number, node) in graph.nodes.iter().enumerate() {
                let frame = self.frames.last_mut().expect("it was pushed above");
                frame.node = number;
                frame.reads = Rc::default();
                self.lower_node().map_err(|error| self.located(error, node))?;
            }
            graph.outputs.iter().map(|&tensor| Ok(self.operand(tensor)?.value)).collect()
        };
        let results = { lower }();
        self.frames.pop();
        results
    }

    fn frame(&self) -> &Frame {
        self.frames.last().expect("a subgraph is being lowered")
    }

    fn graph(&self) -> &'a Subgraph {
        &self.model.subgraphs[self.frame().subgraph]
    }

    pub fn node(&self) -> &'a Node {
        &self.graph().nodes[self.frame().node]
    }

    pub fn reads(&self) -> &Rc<Reads> {
        &self.frame().reads
    }

    pub fn note_imposed_capacity(&self) {
        self.frame().imposes_capacity.set(true);
    }

    /// The value of a tensor of this subgraph, once it has one.
    pub fn value_of(&self, tensor: usize) -> Option<&Value> {
        self.frame().values.get(&tensor)
    }

    /// The key and the declaration of an input that is a variable tensor.
    pub fn variable_input(&self, n: usize) -> Option<(Key, &'a Declaration)> {
        let tensor = (*self.node().inputs.get(n)?)?;
        let declared = &self.graph().tensors[tensor];
        declared.is_variable.then_some((Key::Tensor(self.frame().subgraph, tensor), declared))
    }

    pub fn is_in_main_graph(&self) -> bool {
        self.frames.len() == 1
    }

    /// Tells the user that TFLite Micro's bits, which are kept, are not what the model means.
    pub fn warn_of_a_quirk(&mut self, habit: &str) {
        self.warn_of_a_quirk_in("TFLite Micro", habit);
    }

    /// Likewise, for the runtime whose kernel is the reference.
    pub fn warn_of_a_quirk_in(&mut self, runtime: &str, habit: &str) {
        let warning = Error::new(format!("{runtime} {habit}, and kilnc gives the same bits"))
            .remedy("--requantize fixed computes what the model means");
        self.warn(warning);
    }

    /// Tells the user of an assumption about this node.
    pub fn warn(&mut self, warning: Error) {
        let warning = self.graph().blamed(self.node(), warning);
        if self.warnings.len() < 20 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn lower_node(&mut self) -> Result<()> {
        self.nodes_lowered += 1;
        if self.nodes_lowered > self.most_nodes {
            let cause = format!("the calls of subgraphs exceed the limit of {} nodes", self.most_nodes);
            return Err(Error::new(cause).remedy("nest fewer branches and loops that share their subgraphs"));
        }
        let graph = self.graph();
        let node = self.node();
        let mut tensors = node.inputs.iter().flatten().chain(&node.outputs);
        let kind = match &*node.operator {
            _ if !tensors.any(|&n| graph.tensors[n].is_quantized()) => OriginKind::Plain,
            "QUANTIZE" | "DEQUANTIZE" => OriginKind::Conversion,
            _ => OriginKind::Quantized,
        };
        let mut tensors = node.inputs.iter().flatten().chain(&node.outputs);
        if tensors.any(|&n| graph.tensors[n].is_complex) && !ops::takes_complex_values(&node.operator) {
            return Err(Error::new("the operator takes no complex values")
                .remedy("take the real and imaginary parts first, with tf.math.real and tf.math.imag"));
        }
        if self.flags.numbers.are_replaceable() {
            if node.inputs.iter().flatten().any(|&n| graph.tensors[n].blocks.is_some()) {
                return Err(ops::scales_are_fixed());
            }
            if kind != OriginKind::Plain {
                ops::check_is_replaceable(self)?;
            }
        }
        let outer = self.set_origin(&node.operator, graph.label(node), kind);
        let first_new = self.nodes().len();
        let results = match ops::find(node) {
            // The user's definition comes before that of a runtime.
            Some(operator) if !(node.is_custom && self.custom.defines(&node.operator)) => {
                (operator.lower)(self)?
            }
            _ => ops::apply_custom(self)?,
        };
        self.check_all_read()?;
        ensure!(
            results.len() == node.outputs.len(),
            "the node has {} outputs, and must have {}",
            node.outputs.len(),
            results.len()
        );
        for (&tensor, value) in node.outputs.iter().zip(results) {
            let value = self.narrowed(value, graph.tensors[tensor].elem);
            let value = self.with_short_formulas(&value);
            self.define(tensor, value)?;
        }
        let imposes_capacity = self.frame().imposes_capacity.take();
        self.sizes.follow(&self.builder.nodes()[first_new..], imposes_capacity);
        self.restore_origin(outer);
        Ok(())
    }

    fn define(&mut self, tensor: usize, mut value: Value) -> Result<()> {
        let declared = &self.graph().tensors[tensor];
        ensure!(
            value.elem() == declared.elem,
            "'{}' is declared as {}, and would be {}",
            declared.name,
            declared.elem,
            value.elem()
        );
        self.check_limits(value.elem(), value.shape())?;
        let stored = declared.extents();
        if declared.has_rank && stored != value.shape() && Index::product(&stored) == value.count() {
            match self.stored_shapes {
                StoredShapes::Prevail => value = self.reshape(&value, &stored),
                _ => self.stored_shapes = StoredShapes::Differ,
            }
        }
        declared.quantization().inspect(|&quantization| self.quantized.mark(&value, quantization));
        let earlier =
            self.frames.last_mut().expect("a subgraph is being lowered").values.insert(tensor, value);
        ensure!(earlier.is_none(), "'{}' is defined twice", declared.name);
        Ok(())
    }

    fn located(&self, mut error: Error, node: &Node) -> Error {
        const OPERANDS_SHOWN: usize = 10;
        let shown = if error.places().is_empty() { OPERANDS_SHOWN } else { 0 };
        for (n, &tensor) in
            node.inputs.iter().enumerate().filter_map(|(n, tensor)| Some((n, tensor.as_ref()?))).take(shown)
        {
            let Declaration { name, elem, shape, .. } = &self.graph().tensors[tensor];
            let shape = self.value_of(tensor).map_or_else(|| list(shape), |value| list(value.shape()));
            error = error.note(format!("input {n}, '{name}': {elem}{shape}"));
        }
        self.graph().blamed(node, error)
    }

    fn operand(&mut self, tensor: usize) -> Result<Operand<'a>> {
        let declared = &self.graph().tensors[tensor];
        let key = Key::Tensor(self.frame().subgraph, tensor);
        let value = match (self.frame().values.get(&tensor), &declared.data) {
            (Some(value), _) => value.clone(),
            _ if declared.is_variable => {
                if !self.variables.exists(key) {
                    self.variables.declare(
                        key,
                        &declared.name,
                        &declared.extents(),
                        declared.reset_value(),
                    )?;
                }
                self.variables.value(key)
            }
            (_, Some(data)) => {
                let value = Value::constant(data.clone());
                self.define(tensor, value.clone()).map(|()| value)?
            }
            _ => bail!("'{}' is read before any node gives it", declared.name),
        };
        // The float constants of these are settings, as options would be.
        let node = self.graph().nodes.get(self.frame().node);
        let takes_settings = node.is_some_and(|node| matches!(&*node.operator, "POW" | "RANGE" | "PADV2"));
        let has_scales = declared.scales.scales.iter().any(|&scale| scale != 0.0);
        let is_trained = has_scales || (declared.elem.is_float() && !takes_settings);
        if self.flags.numbers.are_replaceable() && is_trained && declared.data.is_some() {
            return Ok(Operand { value: value.to_replaceable(), declared });
        }
        Ok(Operand { value, declared })
    }
}

/// The node's operands.
impl<'a> Context<'a> {
    pub fn optional(&mut self, n: usize) -> Result<Option<Operand<'a>>> {
        let Some(&Some(tensor)) = self.node().inputs.get(n) else { return Ok(None) };
        self.reads().note_input(n);
        let operand = self.operand(tensor)?;
        let operand = self.widened(operand);
        if operand.static_shape().is_some() || ops::find(self.node()).is_none_or(|row| row.takes_any_size(n))
        {
            return Ok(Some(operand));
        }
        let value = self.with_fixed_extents(operand.value, operand.declared)?;
        Operand { value, ..operand }.of_fixed_shape().map(Some)
    }

    pub fn input(&mut self, n: usize) -> Result<Operand<'a>> {
        self.optional(n)?.ok_or_else(|| Error::new(format!("input {n} is missing")))
    }

    pub fn inputs(&mut self) -> Result<Vec<Operand<'a>>> {
        (0..self.node().inputs.len()).map(|n| self.input(n)).collect()
    }

    /// An input whose rank is in a range, such as `4..=4` or `1..`.
    pub fn ranked(&mut self, n: usize, ranks: impl RangeBounds<usize>) -> Result<Operand<'a>> {
        let input = self.input(n)?;
        ensure!(ranks.contains(&input.rank()), "input {n} cannot have rank {}", input.rank());
        Ok(input)
    }

    pub fn typed(&mut self, n: usize, elems: &[Elem]) -> Result<Operand<'a>> {
        let input = self.input(n)?;
        ensure!(
            elems.contains(&input.elem()),
            "input {n} is {}, and must be one of {}",
            input.elem(),
            list(elems)
        );
        Ok(input)
    }

    /// The only element of an input.
    pub fn one(&mut self, n: usize, elems: &[Elem]) -> Result<Expr> {
        let input = self.typed(n, elems)?;
        ensure!(input.count().is(1), "input {n} must have one element");
        Ok(input.at_flat(0))
    }

    /// The quantisation of a value inside the node.
    pub fn intermediate(&self, n: usize) -> Result<Affine> {
        let tensor = self.node().intermediates.get(n);
        self.graph().tensors[*tensor.ok_or_else(|| Error::new(format!("intermediate {n} is missing")))?]
            .affine()
    }

    /// The elements of an input that must be known when compiling.
    pub fn integers(&mut self, n: usize) -> Result<Vec<i64>> {
        let input = self.typed(n, &[Elem::I16, Elem::I32, Elem::I64])?;
        let unknown = || {
            Error::new(format!("input {n} depends on the model's inputs, and kilnc needs a constant here"))
                .remedy("convert the model with fixed shapes and axes")
        };
        let limited = |element: Scalar| element.to_i64().clamp(-MAX_EXTENT - 1, MAX_EXTENT);
        Ok(self.evaluate(&input).ok_or_else(unknown)?.iter().map(limited).collect())
    }

    pub fn integer(&mut self, n: usize) -> Result<i64> {
        match self.integers(n)?[..] {
            [only] => Ok(only),
            _ => bail!("input {n} must have one element"),
        }
    }

    pub fn output(&self, n: usize) -> Result<&'a Declaration> {
        let tensor =
            self.node().outputs.get(n).ok_or_else(|| Error::new(format!("output {n} is missing")))?;
        Ok(&self.graph().tensors[*tensor])
    }

    /// A buffer of this node's that lasts between calls, and starts as zeros.
    pub fn buffer(&mut self, number: usize, elem: Elem, shape: &[Index]) -> Result<(Key, Value)> {
        self.check_limits(elem, shape)?;
        let key = Key::Buffer(self.frame().subgraph, self.frame().node, number);
        self.variables.declare(
            key,
            self.graph().label(self.node()),
            shape,
            Tensor::scalar(Scalar::zero(elem)),
        )?;
        Ok((key, self.variables.value(key)))
    }

    pub fn options(&self) -> Result<NodeOptions<'a>> {
        NodeOptions::new(self.node(), self.reads().clone())
    }
}
