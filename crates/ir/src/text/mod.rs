//! Prints the text form of the IR, which [`parse()`] reads back. Names are given in order of appearance.
//!
//! A constant shows only its first elements, unless a program is formatted with `{:#}`.

mod index;
mod interface;

use crate::*;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::Hash;

struct Names<T>(HashMap<T, usize>);

impl<T> Default for Names<T> {
    fn default() -> Self {
        Names(HashMap::new())
    }
}

impl<T: Clone + Eq + Hash> Names<T> {
    fn of(&mut self, prefix: &str, item: &T) -> String {
        let next = self.0.len();
        format!("{prefix}{}", self.0.entry(item.clone()).or_insert(next))
    }
}

/// Prints parts of one text. It remembers the names that it has given, so the parts agree.
#[derive(Default)]
pub struct Printer {
    values: Names<Value>,
    symbols: Names<Symbol>,
    vars: Names<Var>,
    locals: Names<Local>,
    /// Expressions with several uses are written out once, as `(e0 := ...)`.
    shared: HashSet<Expr>,
    written: Names<Expr>,
    /// The sizes that have been declared, in order, each with the name that it got.
    declared_sizes: Vec<(Symbol, String)>,
    shows_whole_constants: bool,
    lines: Vec<String>,
    depth: usize,
}

impl Printer {
    fn line(&mut self, text: String) {
        self.lines.push(format!("{}{text}", "  ".repeat(self.depth)));
    }

    fn list<T>(&mut self, items: &[T], print: impl Fn(&mut Printer, &T) -> String) -> String {
        items.iter().map(|item| print(self, item)).collect::<Vec<_>>().join(", ")
    }

    fn indented(&mut self, head: String, body: impl FnOnce(&mut Printer)) {
        self.line(format!("{head} {{"));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}".into());
    }

    /// Announces expressions, so that each part that they use several times is written out once.
    pub fn find_shared(&mut self, roots: Vec<Expr>) {
        let mut seen = HashSet::new();
        let uses = Expr::all_in(roots).into_iter().flat_map(|expr| expr.children());
        self.shared = uses.filter(|expr| !seen.insert(expr.clone()) && !expr.children().is_empty()).collect();
        self.written = Names::default();
    }

    /// A tensor's name: `%0`, or `@0` for a constant.
    pub fn value(&mut self, value: &Value) -> String {
        self.values.of(if value.data().is_some() { "@" } else { "%" }, value)
    }

    fn value_type(&mut self, value: &Value) -> String {
        format!("{}[{}]", value.elem(), self.list(value.shape(), Printer::index))
    }

    /// A tensor's name and type: `%0: f32[4]`.
    pub fn declared(&mut self, value: &Value) -> String {
        format!("{}: {}", self.value(value), self.value_type(value))
    }

    /// Defines the constants among the values that have no name yet.
    fn constants(&mut self, values: &[Value]) {
        for value in values {
            if let Some(tensor) = value.data()
                && !self.values.0.contains_key(value)
            {
                let name = self.value(value);
                self.line(format!("{name} = {}", self.tensor(tensor)));
            }
        }
    }

    fn tensor(&self, tensor: &Tensor) -> String {
        if self.shows_whole_constants { format!("{tensor:#?}") } else { format!("{tensor:?}") }
    }

    /// Variables with their extents: `i0 < 4, i1 < N`.
    pub fn axes(&mut self, axes: &[Var]) -> String {
        self.list(axes, |p, axis| format!("{} < {}", p.vars.of("i", axis), p.index(axis.extent())))
    }

    fn element(&mut self, value: &Value, at: &[Index]) -> String {
        format!("{}[{}]", self.value(value), self.list(at, Printer::index))
    }

    pub fn expr(&mut self, expr: &Expr) -> String {
        if self.written.0.contains_key(expr) {
            return self.written.of("e", expr);
        }
        let text = match expr.kind() {
            ExprKind::Const(value) => match value.elem() {
                Elem::Bool | Elem::I64 | Elem::F32 => value.to_string(),
                elem => format!("{elem}({value})"),
            },
            ExprKind::Index(index) if index.as_var().is_some() || index.as_symbol().is_some() => {
                self.index(index)
            }
            ExprKind::Index(index) => format!("index({})", self.index(index)),
            ExprKind::NonNegative(index) => format!("({} >= 0)", self.index(index)),
            ExprKind::HasByteDot => "has_byte_dot()".into(),
            ExprKind::Local(local) => self.locals.of("v", local),
            ExprKind::Load(value, at) => self.element(value, at),
            ExprKind::Unary(op, a) => format!("{}({})", lowercase(op), self.expr(a)),
            ExprKind::Binary(op, a, b) => {
                let [a, b] = self.pair(a, b);
                match op.sign() {
                    Some(sign) => format!("({a} {sign} {b})"),
                    None => format!("{}({a}, {b})", lowercase(op)),
                }
            }
            ExprKind::Select(condition, then, otherwise) => {
                let condition = self.expr(condition);
                let [then, otherwise] = self.pair(then, otherwise);
                format!("({condition} ? {then} : {otherwise})")
            }
            ExprKind::Cast(a) => format!("{}({})", expr.elem(), self.expr(a)),
            ExprKind::Bitcast(a) => format!("bits_as_{}({})", expr.elem(), self.expr(a)),
            ExprKind::Reduce(reduction, n) => self.reduction(reduction, *n),
        };
        if self.shared.contains(expr) { format!("({} := {text})", self.written.of("e", expr)) } else { text }
    }

    /// Two operands of one type. A number needs no type of its own where the other operand shows it.
    fn pair(&mut self, left: &Expr, right: &Expr) -> [String; 2] {
        match (left.as_const(), right.as_const()) {
            (_, Some(number)) => [self.expr(left), number.to_string()],
            (Some(number), None) => [number.to_string(), self.expr(right)],
            (None, None) => [self.expr(left), self.expr(right)],
        }
    }

    fn reduction(&mut self, reduction: &Reduction, result: usize) -> String {
        let axes = self.axes(&reduction.axes);
        if let Some((op, term)) = reduction.as_simple()
            && reduction.accumulators[0].initial.as_const() == op.identity(term.elem())
        {
            let name =
                if op == BinaryOp::Add { "sum".into() } else { format!("reduce_{op:?}").to_lowercase() };
            return format!("{name}({axes}: {})", self.expr(term));
        }
        let steps = self.list(&reduction.accumulators, |p, a| {
            format!("{} = {} then {}", p.locals.of("v", &a.local), p.expr(&a.initial), p.expr(&a.next))
        });
        format!("fold({axes}: {steps}).{result}")
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            self.written = Names::default();
            let text = match stmt {
                Stmt::Let(local, value) => {
                    format!("let {} = {}", self.locals.of("v", local), self.expr(value))
                }
                Stmt::Set(local, value) => format!("{} = {}", self.locals.of("v", local), self.expr(value)),
                Stmt::Store(target, at, value) => {
                    format!("{} = {}", self.element(target, at), self.expr(value))
                }
                Stmt::For(var, _) => format!("for {}", self.axes(std::slice::from_ref(var))),
                Stmt::While(condition, _) => format!("while {}", self.expr(condition)),
                Stmt::If(condition, ..) => format!("if {}", self.expr(condition)),
                Stmt::Break => "break".into(),
                Stmt::Fail(status) => format!("fail {status:?}"),
                Stmt::Define(symbol, size) => format!("{} = {}", self.symbol(symbol), self.index(size)),
                Stmt::External(call) => self.external_call(call),
                Stmt::DecodeImage(vectors) => format!("decode_image({})", self.list(vectors, Printer::value)),
                Stmt::Tick(local) => format!("let {} = tick()", self.locals.of("v", local)),
            };
            match stmt {
                Stmt::For(_, body) | Stmt::While(_, body) | Stmt::If(_, body, _) => {
                    self.indented(text, |p| p.block(body))
                }
                _ => self.line(text),
            }
            if let Stmt::If(_, _, otherwise) = stmt
                && !otherwise.is_empty()
            {
                self.indented("else".into(), |p| p.block(otherwise));
            }
        }
    }

    fn external_call(&mut self, call: &ExternalCall) -> String {
        let arguments = self.list(&call.arguments, |p, (name, argument)| {
            let start = p.element(&argument.vector, std::slice::from_ref(&argument.start));
            format!("{} {name:?} {start}", lowercase(argument.passing))
        });
        let (vector, position) = &call.result;
        let result = self.element(vector, std::slice::from_ref(position));
        format!("extern {:?}({arguments}) into {result}", call.function)
    }

    fn region(&mut self, head: String, region: &Region) {
        self.indented(head, |p| {
            for node in region.nodes.iter() {
                p.node(node);
            }
            let results = p.list(&region.results, Printer::value);
            p.line(format!("yield {results}"));
        });
    }

    fn node(&mut self, node: &Node) {
        (self.vars, self.locals) = Default::default();
        self.find_shared(node.own_exprs());
        self.constants(&node.reads());
        if !node.origins.is_empty() {
            let origins = self.list(&node.origins, |_, origin| origin_text(origin));
            self.line(format!("from {origins}"));
        }
        // The outputs' shapes may use these sizes, so they are named first.
        let sizes = self.list(&node.defines, Printer::declared_size);
        let parts = [self.list(&node.outputs, Printer::declared), sizes];
        let head = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ");
        let head = if head.is_empty() { head } else { head + " = " };
        match &node.kind {
            NodeKind::Compute(compute) => {
                let axes = self.axes(&compute.axes);
                let results = self.list(&compute.results, Printer::expr);
                self.line(format!("{head}compute({axes}) {results}"));
            }
            NodeKind::Update(update) => {
                let base = self.list(update.base.as_slice(), Printer::value);
                let writes = update.writes.iter().flat_map(|write| write.as_statements(&node.outputs[0]));
                self.indented(format!("{head}update({base})"), |p| p.block(&writes.collect::<Vec<_>>()));
            }
            NodeKind::If(branch) => {
                let condition = self.expr(&branch.condition);
                self.region(format!("{head}if {condition}"), &branch.then);
                self.region("else".into(), &branch.otherwise);
            }
            NodeKind::Loop(repeat) => {
                let counter = self.name_size(&repeat.counter);
                let mut text = format!("{head}loop({counter} < {}", self.index(&repeat.trips));
                if let Some(count) = &repeat.count {
                    text += &format!(", count {}", self.symbol(count));
                }
                for (n, (parameter, initial)) in repeat.parameters.iter().zip(&repeat.initial).enumerate() {
                    let role = if repeat.condition == Some(n) { "while " } else { "" };
                    text += &format!(", {role}{} = {}", self.declared(parameter), self.value(initial));
                }
                self.region(text + ")", &repeat.body);
            }
            NodeKind::Kernel(kernel) => {
                let scratch = self.list(&kernel.scratch, Printer::declared);
                self.indented(format!("{head}kernel({scratch})"), |p| p.block(&kernel.body));
            }
        }
    }
}

/// The name of an operator or of another variant, as the text has it.
pub(crate) fn lowercase(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn is_identifier(text: &str) -> bool {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    starts_well && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn origin_text(Origin { operator, name, kind, .. }: &Origin) -> String {
    let operator = if is_identifier(operator) { operator.clone() } else { format!("{operator:?}") };
    match kind {
        OriginKind::Plain => format!("{operator} {name:?}"),
        _ => format!("{operator} {name:?} {}", lowercase(kind)),
    }
}

macro_rules! printed {
    ($($item:ty => $print:expr),*) => {$(
        impl fmt::Display for $item {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let print: fn(&mut Printer, &$item) -> String = $print;
                let mut printer = Printer { shows_whole_constants: f.alternate(), ..Printer::default() };
                f.write_str(&print(&mut printer, self))
            }
        }
        impl fmt::Debug for $item {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}

printed!(
    Index => Printer::index,
    Symbol => Printer::symbol,
    Value => Printer::value_type,
    Var => |printer, var| printer.axes(std::slice::from_ref(var)),
    Local => |printer, local| printer.locals.of("v", local),
    Expr => |printer, expr| {
        printer.find_shared(vec![expr.clone()]);
        printer.expr(expr)
    },
    Node => |printer, node| {
        printer.node(node);
        printer.lines.join("\n")
    },
    Program => |printer, program| {
        printer.program(program);
        printer.lines.join("\n") + "\n"
    }
);
