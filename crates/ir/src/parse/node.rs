//! Reads nodes and regions, and the tensors and sizes that they declare.

use super::syntax::Syntax;
use super::tokens::{Token, Tokens};
use super::{Parsed, Parser, fault};
use crate::*;
use std::rc::Rc;

/// `name: elem[shape]`
struct TensorDeclaration {
    line: usize,
    name: String,
    elem: Elem,
    shape: Vec<Syntax>,
}

/// What comes before the `<=` of a size's bound.
pub(super) struct SizeDeclaration {
    pub name: String,
    pub least: i64,
    is_imposed: bool,
}

impl SizeDeclaration {
    /// The model's name for it. One that starts with `$` belongs to the text alone.
    pub fn own_name(&self) -> &str {
        if self.name.starts_with('$') { "" } else { &self.name }
    }
}

impl Parser {
    /// Reads any constants, and then a node and its line. `None` at the end, or at one of the keywords.
    pub(super) fn next_node(&mut self, keywords: &[&str]) -> Parsed<Option<(Node, usize)>> {
        while matches!(self.tokens.peek(), Token::Tensor(name) if name.starts_with('@')) {
            let line = self.tokens.line();
            let name = self.tokens.tensor_name()?;
            self.tokens.expect("=")?;
            let constant = Value::constant(self.tokens.tensor()?);
            if self.values.insert(name.clone(), constant).is_some() {
                return fault(line, format!("{name} is defined twice"));
            }
        }
        if *self.tokens.peek() == Token::End || keywords.iter().any(|keyword| self.tokens.is_at(keyword)) {
            return Ok(None);
        }
        let origins = self.origins()?;
        let line = self.tokens.line();
        self.names.clear();
        let (outputs, defines) = self.head()?;
        let kind = self.node_kind(&outputs)?;
        Ok(Some((Node { kind, outputs, defines, origins }, line)))
    }

    fn origins(&mut self) -> Parsed<Vec<Rc<Origin>>> {
        let mut origins = Vec::new();
        while self.tokens.take(if origins.is_empty() { "from" } else { "," }) {
            let operator = self.tokens.word_or_quoted()?;
            let name = self.tokens.quoted()?;
            let kind = if self.tokens.take("quantized") {
                OriginKind::Quantized
            } else if self.tokens.take("conversion") {
                OriginKind::Conversion
            } else {
                OriginKind::Plain
            };
            let position = self.origins.len();
            let known = self.origins.entry((operator.clone(), name.clone()));
            origins.push(known.or_insert_with(|| Rc::new(Origin { position, operator, name, kind })).clone());
        }
        Ok(origins)
    }

    /// The outputs and the sizes before the `=`, if the node has any.
    fn head(&mut self) -> Parsed<(Vec<Value>, Vec<Symbol>)> {
        let mut tensors = Vec::new();
        let mut sizes = Vec::new();
        let has_head =
            !["compute", "update", "if", "loop", "kernel"].iter().any(|word| self.tokens.is_at(word));
        while has_head && self.tokens.has_item("=", tensors.len() + sizes.len())? {
            match self.tokens.peek() {
                Token::Tensor(_) => tensors.push(self.tensor_declaration()?),
                _ => sizes.push(self.defined_size()?),
            }
        }
        // The shapes are built last, because they may use the sizes.
        let outputs = tensors.iter().map(|tensor| self.declare(tensor)).collect::<Parsed<_>>()?;
        Ok((outputs, sizes))
    }

    fn node_kind(&mut self, outputs: &[Value]) -> Parsed<NodeKind> {
        if self.tokens.take("compute") {
            self.compute(outputs).map(NodeKind::Compute)
        } else if self.tokens.take("update") {
            self.update(outputs).map(NodeKind::Update)
        } else if self.tokens.take("if") {
            let condition = self.next_typed(Elem::Bool)?;
            let then = self.region()?;
            self.tokens.expect("else")?;
            Ok(NodeKind::If(If { condition, then, otherwise: self.region()? }))
        } else if self.tokens.take("loop") {
            self.repeat().map(NodeKind::Loop)
        } else if self.tokens.take("kernel") {
            self.tokens.expect("(")?;
            let mut scratch = Vec::new();
            while self.tokens.has_item(")", scratch.len())? {
                scratch.push(self.new_value()?);
            }
            Ok(NodeKind::Kernel(Kernel { scratch, body: self.block()? }))
        } else {
            self.tokens.expected("`compute`, `update`, `if`, `loop` or `kernel`")
        }
    }

    fn compute(&mut self, outputs: &[Value]) -> Parsed<Compute> {
        self.tokens.expect("(")?;
        let axes = self.tokens.list(")", Tokens::axis)?;
        let axes = self.bind_all(&axes)?;
        let mut results = Vec::new();
        for output in outputs {
            if !results.is_empty() {
                self.tokens.expect(",")?;
            }
            results.push(self.next_typed(output.elem())?);
        }
        Ok(Compute { axes, results })
    }

    fn update(&mut self, outputs: &[Value]) -> Parsed<Update> {
        let [output] = outputs else { return fault(self.tokens.line(), "an update has one output") };
        self.tokens.expect("(")?;
        let base = if self.tokens.is_at(")") { None } else { Some(self.value_by_name()?) };
        self.tokens.expect(")")?;
        self.tokens.expect("{")?;
        let mut writes = Vec::new();
        while !self.tokens.take("}") {
            writes.push(self.write(output)?);
        }
        Ok(Update { base, writes })
    }

    fn repeat(&mut self) -> Parsed<Loop> {
        self.tokens.expect("(")?;
        let counter = self.tokens.axis()?;
        let trips = self.index(&counter.extent)?;
        let mut repeat = Loop {
            counter: self.derived_size(&counter.name, &trips - 1),
            trips,
            condition: None,
            count: None,
            initial: Vec::new(),
            parameters: Vec::new(),
            body: Region::default(),
        };
        while self.tokens.take(",") {
            if self.tokens.take("count") {
                repeat.count = Some(self.symbol_by_name()?);
                continue;
            }
            if self.tokens.take("while") {
                repeat.condition = Some(repeat.parameters.len());
            }
            repeat.parameters.push(self.new_value()?);
            self.tokens.expect("=")?;
            repeat.initial.push(self.value_by_name()?);
        }
        self.tokens.expect(")")?;
        repeat.body = self.region()?;
        Ok(repeat)
    }

    fn region(&mut self) -> Parsed<Region> {
        self.tokens.expect("{")?;
        let mut region = Region::default();
        while let Some((node, _)) = self.next_node(&["yield", "}"])? {
            region.nodes.push(node);
        }
        self.tokens.expect("yield")?;
        while self.tokens.has_item("}", region.results.len())? {
            region.results.push(self.value_by_name()?);
        }
        Ok(region)
    }

    pub(super) fn new_value(&mut self) -> Parsed<Value> {
        let declaration = self.tensor_declaration()?;
        self.declare(&declaration)
    }

    fn tensor_declaration(&mut self) -> Parsed<TensorDeclaration> {
        let line = self.tokens.line();
        let name = self.tokens.tensor_name()?;
        self.tokens.expect(":")?;
        let elem = self.tokens.elem()?;
        self.tokens.expect("[")?;
        Ok(TensorDeclaration { line, name, elem, shape: self.tokens.list("]", Tokens::expression)? })
    }

    /// Regions side by side may define the same tensor. The verifier refuses any other second definition.
    fn declare(&mut self, declaration: &TensorDeclaration) -> Parsed<Value> {
        let TensorDeclaration { line, name, elem, shape } = declaration;
        let shape = self.indices(shape)?;
        let value = self.values.entry(name.clone()).or_insert_with(|| Value::new(*elem, &shape));
        if value.elem() != *elem || value.shape() != shape {
            return fault(*line, format!("{name} is already {value}"));
        }
        Ok(value.clone())
    }

    pub(super) fn size_declaration(&mut self) -> Parsed<SizeDeclaration> {
        let is_imposed = self.tokens.take("imposed");
        let mut least = 0;
        if matches!(self.tokens.peek(), Token::Number(_)) {
            least = self.tokens.number()?;
            self.tokens.expect("<=")?;
        }
        Ok(SizeDeclaration { name: self.tokens.word_or_quoted()?, least, is_imposed })
    }

    fn defined_size(&mut self) -> Parsed<Symbol> {
        let size = self.size_declaration()?;
        self.tokens.expect("<=")?;
        let bound = self.next_index()?;
        let symbol = if size.own_name().is_empty() {
            self.derived_size(&size.name, bound)
        } else {
            // A size with a name of the model's was an open dimension, until state took its place.
            let symbol = Symbol::open(&size.name, size.least, Some(bound.range().max));
            symbol.withdraw();
            self.symbols.insert(size.name, symbol.clone());
            symbol
        };
        if size.is_imposed {
            symbol.impose();
        }
        Ok(symbol)
    }

    fn derived_size(&mut self, name: &str, bound: Index) -> Symbol {
        let symbol = match self.symbols.get(name) {
            Some(known) if known.bound() == Some(&bound) => known.clone(),
            _ => Symbol::derived(bound),
        };
        self.symbols.insert(name.to_owned(), symbol.clone());
        symbol
    }

    pub(super) fn value_by_name(&mut self) -> Parsed<Value> {
        let line = self.tokens.line();
        let name = self.tokens.tensor_name()?;
        self.value(&name, line)
    }

    pub(super) fn symbol_by_name(&mut self) -> Parsed<Symbol> {
        let line = self.tokens.line();
        let name = self.tokens.word_or_quoted()?;
        self.symbol(&name, line)
    }

    pub(super) fn shape(&mut self) -> Parsed<Vec<Index>> {
        self.tokens.expect("[")?;
        let extents = self.tokens.list("]", Tokens::expression)?;
        self.indices(&extents)
    }

    pub(super) fn next_index(&mut self) -> Parsed<Index> {
        let syntax = self.tokens.arithmetic()?;
        self.index(&syntax)
    }

    pub(super) fn next_typed(&mut self, elem: Elem) -> Parsed<Expr> {
        let syntax = self.tokens.expression()?;
        self.typed(&syntax, elem)
    }
}
