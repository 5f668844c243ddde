//! The text being written, the SSA names of what it has defined, and types and constants.

use super::{Result, inexpressible};
use kilnc_ir::attr::{Plain, Registry, Type};
use kilnc_ir::{Elem, Expr, Index, Local, Scalar, Status, Symbol, Tensor, Value, Var};
use std::collections::HashMap;

/// An SSA value's name and type.
pub(super) type Operand = (String, String);

/// What is already computed in one region, and so is visible in those inside it.
#[derive(Default)]
pub(super) struct Scope {
    pub exprs: HashMap<Expr, String>,
    pub indices: HashMap<Index, String>,
}

pub(super) struct Printer<'a> {
    registry: &'a Registry,
    /// Constants open the function, where they dominate every use.
    constants: String,
    constant_names: HashMap<String, String>,
    body: String,
    depth: usize,
    names_made: usize,
    pub scopes: Vec<Scope>,
    pub tensors: HashMap<Value, String>,
    pub symbols: HashMap<Symbol, String>,
    pub vars: HashMap<Var, String>,
    pub locals: HashMap<Local, String>,
}

pub(super) fn scalar_type(elem: Elem) -> Result<String> {
    Ok(Type::from_elem(elem).ok_or_else(|| inexpressible(format!("the element type {elem}")))?.to_string())
}

pub(super) fn tensor_type(value: &Value) -> Result<String> {
    let extents = value
        .shape()
        .iter()
        .map(|extent| extent.as_const().map_or("?x".to_string(), |size| format!("{size}x")));
    Ok(format!("tensor<{}{}>", extents.collect::<String>(), scalar_type(value.elem())?))
}

pub(super) fn names(operands: &[Operand]) -> String {
    operands.iter().map(|operand| operand.0.as_str()).collect::<Vec<_>>().join(", ")
}

pub(super) fn types(operands: &[Operand]) -> String {
    operands.iter().map(|operand| operand.1.as_str()).collect::<Vec<_>>().join(", ")
}

impl<'a> Printer<'a> {
    pub fn new(registry: &'a Registry) -> Printer<'a> {
        let (constants, constant_names, body, tensors, symbols, vars, locals) = Default::default();
        let depth = 2;
        let names_made = 0;
        let scopes = vec![Scope::default()];
        Printer {
            registry,
            constants,
            constant_names,
            body,
            depth,
            names_made,
            scopes,
            tensors,
            symbols,
            vars,
            locals,
        }
    }

    pub fn into_text(self) -> String {
        self.constants + &self.body
    }

    pub fn attribute(&self, kind: &str, value: impl Into<Plain>) -> Result<String> {
        let built = self.registry.build(kind, value);
        built
            .map(|attribute| attribute.to_string())
            .map_err(|error| inexpressible(format!("a {kind} ({error})")))
    }

    pub fn fresh(&mut self) -> String {
        self.names_made += 1;
        format!("%{}", self.names_made - 1)
    }

    /// Fresh names of the same types.
    pub fn fresh_like(&mut self, operands: &[Operand]) -> Vec<Operand> {
        operands.iter().map(|operand| (self.fresh(), operand.1.clone())).collect()
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.body.extend(std::iter::repeat_n("  ", self.depth).chain([line.as_ref(), "\n"]));
    }

    /// Writes an operation with one result, and gives its name.
    pub fn op(&mut self, operation: impl AsRef<str>) -> String {
        let name = self.fresh();
        self.line(format!("{name} = {}", operation.as_ref()));
        name
    }

    /// Writes the first line of an operation with any number of results.
    pub fn op_with(&mut self, results: &[Operand], operation: String) {
        self.line(if results.is_empty() { operation } else { format!("{} = {operation}", names(results)) });
    }

    pub fn terminate(&mut self, terminator: &str, operands: &[Operand]) {
        match operands {
            [] => self.line(terminator),
            _ => self.line(format!("{terminator} {} : {}", names(operands), types(operands))),
        }
    }

    /// What `write` computes is not reused afterwards.
    pub fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(Scope::default());
        let written = write(self);
        self.scopes.pop();
        written
    }

    /// The inside of a region, up to its closing line: `write` gives what `terminator` passes on.
    pub fn region(
        &mut self,
        terminator: &str,
        closing: &str,
        write: impl FnOnce(&mut Self) -> Result<Vec<Operand>>,
    ) -> Result<()> {
        self.depth += 1;
        let yielded = self.scoped(write)?;
        if !terminator.is_empty() {
            self.terminate(terminator, &yielded);
        }
        self.depth -= 1;
        self.line(closing);
        Ok(())
    }

    pub fn assert(&mut self, condition: &str, status: Status) -> Result<()> {
        let message = self.attribute("StrAttr", status.to_string())?;
        self.line(format!("cf.assert {condition}, {message}"));
        Ok(())
    }

    /// Asserts that `limit` stands to `size` as the `arith.cmpi` predicate says.
    pub fn assert_order(&mut self, limit: &Index, size: &str, predicate: &str, status: Status) -> Result<()> {
        let limit = self.index(limit)?;
        let holds = self.op(format!("arith.cmpi {predicate}, {limit}, {size} : index"));
        self.assert(&holds, status)
    }

    fn define_constant(&mut self, attribute: &str) -> String {
        let name = self.fresh();
        self.constants.extend(["    ", &name, " = arith.constant ", attribute, "\n"]);
        name
    }

    fn shared_constant(&mut self, attribute: String) -> String {
        if let Some(name) = self.constant_names.get(&attribute) {
            return name.clone();
        }
        let name = self.define_constant(&attribute);
        self.constant_names.insert(attribute, name.clone());
        name
    }

    pub fn index_constant(&mut self, value: i64) -> Result<String> {
        let attribute = self.attribute("IndexAttr", value)?;
        Ok(self.shared_constant(attribute))
    }

    pub fn constant(&mut self, value: Scalar) -> Result<String> {
        let elem = value.elem();
        let attribute = match elem {
            Elem::Bool => self.attribute("BoolAttr", value.is_true())?,
            Elem::F32 => self.attribute("F32Attr", value.to_f64())?,
            Elem::F64 => self.attribute("F64Attr", value.to_f64())?,
            _ if elem.is_storage() => format!("0x{:X} : {}", value.bits(), scalar_type(elem)?),
            _ => self.attribute(&format!("I{}Attr", elem.bits()), value.to_int())?,
        };
        Ok(self.shared_constant(attribute))
    }

    pub fn tensor(&mut self, value: &Value) -> Result<Operand> {
        let ty = tensor_type(value)?;
        if let Some(name) = self.tensors.get(value) {
            return Ok((name.clone(), ty));
        }
        let data = value.data().expect("a tensor is defined before its use");
        let name = self.define_constant(&format!("dense<{}> : {ty}", elements(data)));
        self.tensors.insert(value.clone(), name.clone());
        Ok((name, ty))
    }

    pub fn operands(&mut self, values: &[Value]) -> Result<Vec<Operand>> {
        values.iter().map(|value| self.tensor(value)).collect()
    }

    /// Gives each value a fresh name, as the results or arguments of an operation.
    pub fn define(&mut self, values: &[Value]) -> Result<Vec<Operand>> {
        for value in values {
            let name = self.fresh();
            self.tensors.insert(value.clone(), name);
        }
        self.operands(values)
    }

    pub fn extent_of(&mut self, value: &Value, axis: usize) -> Result<String> {
        let (name, ty) = self.tensor(value)?;
        let axis = self.index_constant(axis as i64)?;
        Ok(self.op(format!("tensor.dim {name}, {axis} : {ty}")))
    }

    /// A tensor of the value's type and shape whose elements are not set.
    pub fn empty(&mut self, like: &Value) -> Result<Operand> {
        let open: Vec<Index> =
            like.shape().iter().filter(|extent| extent.as_const().is_none()).cloned().collect();
        let sizes = self.index_list(&open)?;
        let ty = tensor_type(like)?;
        Ok((self.op(format!("tensor.empty({sizes}) : {ty}")), ty))
    }

    pub fn filled(&mut self, like: &Value, value: Scalar) -> Result<Operand> {
        let (empty, ty) = self.empty(like)?;
        let element = scalar_type(like.elem())?;
        let constant = self.constant(value)?;
        Ok((self.op(format!("linalg.fill ins({constant} : {element}) outs({empty} : {ty}) -> {ty}")), ty))
    }

    /// `[offsets] [sizes] [strides]` of a dense block.
    pub fn slice(&mut self, offsets: &[Index], sizes: &[Index]) -> Result<String> {
        let mut mixed = |indices: &[Index]| -> Result<String> {
            let each = indices
                .iter()
                .map(|index| index.as_const().map_or_else(|| self.index(index), |n| Ok(n.to_string())));
            Ok(each.collect::<Result<Vec<_>>>()?.join(", "))
        };
        Ok(format!("[{}] [{}] [{}]", mixed(offsets)?, mixed(sizes)?, vec!["1"; sizes.len()].join(", ")))
    }

    pub fn insert_slice(
        &mut self,
        part: &Operand,
        whole: &Operand,
        offsets: &[Index],
        sizes: &[Index],
    ) -> Result<Operand> {
        let slice = self.slice(offsets, sizes)?;
        let name = self.op(format!(
            "tensor.insert_slice {} into {}{slice} : {} into {}",
            part.0, whole.0, part.1, whole.1
        ));
        Ok((name, whole.1.clone()))
    }
}

/// The body of a `dense` attribute: little-endian bytes in hex, in which MLIR packs bools eight to a byte.
fn elements(data: &Tensor) -> String {
    if data.is_empty() {
        return String::new();
    }
    let first = data.get(0);
    if data.elem() == Elem::Bool && data.iter().all(|element| element == first) {
        return first.to_string();
    }
    let mut text = String::from("\"0x");
    let mut push = |byte: u8| {
        text.extend([byte >> 4, byte & 15].map(|digit| char::from(b"0123456789ABCDEF"[usize::from(digit)])))
    };
    match data.elem() {
        Elem::Bool => {
            let pack =
                |flags: &[u8]| flags.iter().rev().fold(0, |byte, flag| byte << 1 | u8::from(*flag != 0));
            data.bytes().chunks(8).map(pack).for_each(&mut push);
        }
        _ => data.bytes().iter().copied().for_each(&mut push),
    }
    text + "\""
}
