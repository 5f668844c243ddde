//! Writes an op as LLVM's YAML, or says which of that format's limits the op goes beyond.

use crate::affine::{Affine, Term};
use crate::error::{OpError, Result, Span};
use crate::function::Function;
use crate::model::{Access, Comprehension, Definition, Expr, Name, Node, Op, Operand, Role, TypeVar};
use kilnc_ir::attr::Registry;

impl Op {
    /// One YAML document in the form that `mlir-linalg-ods-yaml-gen` reads.
    pub fn to_yaml(&self) -> Result<String> {
        let mut writer =
            Writer { definition: &self.definition, registry: Registry::default(), text: String::new() };
        writer.document().map_err(|error| error.within(self.source.as_ref()))?;
        Ok(writer.text)
    }
}

fn beyond(span: Span, what: String) -> OpError {
    span.error(format!("LLVM's YAML cannot express {what}"))
}

struct Writer<'a> {
    definition: &'a Definition,
    registry: Registry,
    text: String,
}

impl Writer<'_> {
    fn line(&mut self, indent: usize, line: impl AsRef<str>) {
        self.text += format!("{:indent$}{}", "", line.as_ref()).trim_end();
        self.text.push('\n');
    }

    fn list(&mut self, indent: usize, key: &str, items: Vec<String>) {
        self.line(indent, format!("{key}:{}", if items.is_empty() { " []" } else { "" }));
        for item in items.iter() {
            self.line(indent, format!("- {item}"));
        }
    }

    fn document(&mut self) -> Result<()> {
        let definition = self.definition;
        if let Some(function) = &definition.external {
            return Err(beyond(function.span, format!("the C function `{function}`")));
        }
        self.line(0, "--- !LinalgOpConfig");
        self.metadata();
        self.line(0, "structured_op: !LinalgStructuredOpConfig");
        self.line(2, "args:");
        definition.operands.iter().try_for_each(|operand| self.operand(operand))?;
        self.line(2, "indexing_maps: !LinalgIndexingMapsConfig");
        let operands = definition.operands.iter().filter(|operand| !operand.is_attribute());
        let maps = operands
            .map(|operand| Ok(self.map(true, &self.only_subscripts(operand)?)))
            .collect::<Result<_>>()?;
        self.list(4, "static_indexing_maps", maps);
        self.list(2, "iterator_types", self.iterator_types()?);
        self.line(2, "assignments:");
        for comprehension in &definition.comprehensions {
            self.line(2, "- !ScalarAssign");
            self.line(4, format!("arg: {}", comprehension.target.operand));
            self.line(4, "value: !ScalarExpression");
            self.expr(6, &assigned_value(comprehension))?;
        }
        Ok(())
    }

    fn metadata(&mut self) {
        let definition = self.definition;
        self.line(0, "metadata: !LinalgOpMetadata");
        self.line(2, format!("name: {}", definition.name));
        self.line(2, format!("cpp_class_name: {}", scalar(&definition.cpp_class())));
        if let Some(doc) = definition.doc.as_deref().map(str::trim).filter(|doc| !doc.is_empty()) {
            if doc.contains(|c: char| c.is_control() && c != '\n')
                || doc.lines().any(|line| line.ends_with(' '))
            {
                self.line(2, format!("doc: {}", scalar(doc)));
            } else {
                self.line(2, "doc: |-");
                for line in doc.lines() {
                    self.line(4, line);
                }
            }
        }
        for (key, items) in [("implements", &definition.implements), ("defines", &definition.defines)] {
            if !items.is_empty() {
                self.list(2, key, items.iter().map(|item| scalar(item)).collect());
            }
        }
    }

    fn operand(&mut self, operand: &Operand) -> Result<()> {
        let name = &operand.name;
        self.line(2, "- !LinalgOperandDefConfig");
        self.line(4, format!("name: {}", operand.name));
        let kind = match &operand.role {
            Role::Input { .. } => "input_tensor".to_string(),
            Role::Scalar { default: None, .. } => "scalar".to_string(),
            Role::Scalar { .. } => {
                return Err(beyond(name.span, format!("the default of the scalar `{name}`")));
            }
            Role::Local { .. } => return Err(beyond(name.span, format!("the local tensor `{name}`"))),
            Role::Output { .. } => "output_tensor".to_string(),
            Role::IndexAttr { .. } => "index_attr".to_string(),
            Role::FunctionAttr { kind, .. } => format!("{}_fn_attr", kind.name()),
        };
        self.line(4, format!("kind: {kind}"));
        if let Some(ty) = operand.ty() {
            self.line(4, format!("type_var: {}", type_var(ty)));
        }
        match &operand.role {
            Role::Input { shape, .. } | Role::Output { shape, .. } => {
                self.line(4, format!("shape_map: {}", self.map(false, shape)));
            }
            Role::Scalar { .. } | Role::Local { .. } => {}
            Role::IndexAttr { symbols, defaults } => {
                let symbols: Vec<Affine> =
                    symbols.iter().map(|symbol| Affine::symbol(&symbol.text)).collect();
                self.line(4, format!("index_attr_map: {}", self.map(false, &symbols)));
                self.list(4, "default_indices", defaults.iter().map(i64::to_string).collect());
            }
            Role::FunctionAttr { default, .. } => self.line(4, format!("default_fn: {}", default.name())),
        }
        Ok(())
    }

    fn dim_position(&self, dim: &str) -> usize {
        self.definition.domain.iter().position(|known| known.text == dim).expect("the domain is complete")
    }

    fn map(&self, has_dims: bool, results: &[Affine]) -> String {
        let symbols = &self.definition.symbols;
        let numbered =
            |letter, count| (0..count).map(|n| format!("{letter}{n}")).collect::<Vec<_>>().join(", ");
        let dims = numbered('d', if has_dims { self.definition.domain.len() } else { 0 });
        let symbol_list =
            if symbols.is_empty() { String::new() } else { format!("[{}]", numbered('s', symbols.len())) };
        let rename = |leaf: &Term| match leaf {
            Term::Dim(dim) => Term::Dim(format!("d{}", self.dim_position(dim))),
            Term::Symbol(symbol) => Term::Symbol(format!(
                "s{}",
                symbols.iter().position(|s| s == symbol).expect("symbols are known")
            )),
            other => other.clone(),
        };
        let results: Vec<String> = results.iter().map(|result| result.renamed(&rename).to_string()).collect();
        format!("affine_map<({dims}){symbol_list} -> ({})>", results.join(", "))
    }

    /// The format has one indexing map for each operand.
    fn only_subscripts(&self, operand: &Operand) -> Result<Vec<Affine>> {
        let name = &operand.name;
        let is_own = |access: &&Access| access.operand.text == name.text;
        let comprehensions = &self.definition.comprehensions;
        let mut loads =
            Vec::from_iter(comprehensions.iter().flat_map(|each| each.value.loads()).filter(is_own))
                .into_iter();
        if let Some(target) = comprehensions.iter().map(|each| &each.target).find(is_own) {
            return match loads.next() {
                Some(load) => Err(beyond(load.operand.span, format!("reading the output `{name}`"))),
                None => Ok(target.subscripts.clone()),
            };
        }
        let Some(first) = loads.next().cloned().or(operand.shape_only_access()) else {
            return match operand.shape().is_empty() {
                true => Ok(Vec::new()),
                false => {
                    Err(beyond(name.span, format!("the unused input `{name}`")).help("give it index_dims"))
                }
            };
        };
        if let Some(lookup) =
            loads.clone().chain([&first]).flat_map(|load| &load.subscripts).find(|at| at.is_lookup())
        {
            return Err(beyond(lookup.span, "a value as a subscript".into()));
        }
        match loads.find(|load| self.map(true, &load.subscripts) != self.map(true, &first.subscripts)) {
            Some(load) => {
                Err(beyond(load.operand.span, format!("reading `{name}` with different subscripts"))
                    .help("pass the tensor once for each way it is read"))
            }
            None => Ok(first.subscripts),
        }
    }

    /// The format has one iteration space for all assignments.
    fn iterator_types(&self) -> Result<Vec<String>> {
        let kinds = |comprehension: &Comprehension| -> Vec<Option<&str>> {
            let kind = |dim: &Name| {
                let reduced = comprehension.reduced_dims().any(|own| own == dim.text).then_some("reduction");
                reduced.or(comprehension.dims().any(|own| own == dim.text).then_some("parallel"))
            };
            self.definition.domain.iter().map(kind).collect()
        };
        let comprehensions = &self.definition.comprehensions;
        let first = kinds(&comprehensions[0]);
        match comprehensions.iter().find(|other| kinds(other) != first) {
            Some(other) => {
                Err(beyond(other.target.operand.span, "comprehensions over different domains".into()))
            }
            None => Ok(first.into_iter().flatten().map(str::to_string).collect()),
        }
    }

    fn expr(&mut self, indent: usize, expr: &Expr) -> Result<()> {
        match &expr.node {
            Node::Load(access) => self.line(indent, format!("scalar_arg: {}", access.operand)),
            Node::Constant(_, spelling) => self.line(indent, format!("scalar_const: '{spelling}'")),
            Node::Index(dim) => self.line(indent, format!("scalar_index: {}", self.dim_position(&dim.text))),
            Node::Symbol(symbol) => {
                return Err(beyond(expr.span, format!("the symbol `{symbol}` as a value")));
            }
            Node::Literal(number, ty) => {
                let attribute = match number.elem().is_float() {
                    true => self.registry.build("F64Attr", number.to_f64()),
                    false => self.registry.build("I64Attr", number.to_i64()),
                };
                let spelling = attribute.map_err(|error| expr.span.error(error.to_string()))?.to_string();
                let mut node = Node::Constant(*number, spelling);
                if *ty != Some(TypeVar::Fixed(number.elem())) {
                    let operands = vec![Expr { node, span: expr.span }];
                    node =
                        Node::Call { callee: Function::CastSigned.name().into(), ty: ty.clone(), operands };
                }
                return self.expr(indent, &Expr { node, span: expr.span });
            }
            Node::Call { callee, ty, operands } => {
                let (function, key) = match self.definition.operand(&callee.text).map(|operand| &operand.role)
                {
                    Some(Role::FunctionAttr { default, .. }) => (*default, "attr_name"),
                    _ => (Function::named(&callee.text).expect("callees are resolved"), "fn_name"),
                };
                if !function.is_in_mlir() {
                    return Err(beyond(callee.span, format!("the function `{}`", function.name())));
                }
                let kind = function.kind();
                self.line(indent, "scalar_fn:");
                self.line(indent + 2, format!("kind: {}", kind.name()));
                self.line(indent + 2, format!("{key}: {callee}"));
                if let Some(ty) = ty {
                    let is_predefined =
                        TypeVar::PREDEFINED.iter().any(|entry| *ty == TypeVar::Fixed(entry.1));
                    if !is_predefined
                        && !self.definition.operands.iter().any(|operand| operand.ty() == Some(ty))
                    {
                        let error = beyond(expr.span, format!("a value of type {ty} here"));
                        return Err(error.help("it knows i32, i64, f32, f64 and the types of the operands"));
                    }
                    self.line(indent + 2, format!("type_var: {}", type_var(ty)));
                }
                self.line(indent + 2, "operands:");
                for operand in operands {
                    self.line(indent + 2, "- !ScalarExpression");
                    self.expr(indent + 4, operand)?;
                }
            }
        }
        Ok(())
    }
}

/// The value with its reduction spelt out as a function of the output.
fn assigned_value(comprehension: &Comprehension) -> Expr {
    let value = comprehension.value.clone();
    let Some(reduction) = &comprehension.reduction else { return value };
    let span = value.span;
    let operands = vec![Expr { node: Node::Load(comprehension.target.clone()), span }, value];
    Expr { node: Node::Call { callee: reduction.callee.clone(), ty: None, operands }, span }
}

/// To LLVM a fixed type other than the predefined ones is a variable; kilnc reads it back as fixed.
fn type_var(ty: &TypeVar) -> String {
    let predefined = TypeVar::PREDEFINED.iter().find(|entry| *ty == TypeVar::Fixed(entry.1));
    predefined.map_or_else(|| scalar(&ty.to_string()), |entry| entry.0.to_string())
}

/// Quoted unless it is one word.
fn scalar(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return text.to_string();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
