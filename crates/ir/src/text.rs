//! The text form of the IR, for people to read. Names are given in order of appearance.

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

#[derive(Default)]
struct Printer {
    values: Names<Value>,
    symbols: Names<Symbol>,
    vars: Names<Var>,
    locals: Names<Local>,
    /// Expressions with several uses are written out once, as `(e0 := ...)`.
    shared: HashSet<Expr>,
    written: Names<Expr>,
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

    fn find_shared(&mut self, roots: Vec<Expr>) {
        let mut seen = HashSet::new();
        let uses = Expr::all_in(roots).into_iter().flat_map(|expr| expr.children());
        self.shared = uses.filter(|expr| !seen.insert(expr.clone()) && !expr.children().is_empty()).collect();
        self.written = Names::default();
    }

    fn value(&mut self, value: &Value) -> String {
        self.values.of(if value.data().is_some() { "@" } else { "%" }, value)
    }

    fn value_type(&mut self, value: &Value) -> String {
        format!("{}[{}]", value.elem(), self.list(value.shape(), Printer::index))
    }

    fn declared(&mut self, value: &Value) -> String {
        format!("{}: {}", self.value(value), self.value_type(value))
    }

    fn symbol(&mut self, symbol: &Symbol) -> String {
        match symbol.name() {
            "" => self.symbols.of("$", symbol),
            name => name.escape_debug().to_string(),
        }
    }

    fn bounded(&mut self, symbol: &Symbol) -> String {
        let bound = symbol.bound().cloned().unwrap_or(symbol.range().max.into());
        format!("{} <= {}", self.symbol(symbol), self.index(&bound))
    }

    fn axes(&mut self, axes: &[Var]) -> String {
        self.list(axes, |p, axis| format!("{} < {}", p.vars.of("i", axis), p.index(axis.extent())))
    }

    fn index(&mut self, index: &Index) -> String {
        let mut parts = Vec::new();
        for term in index.terms() {
            let mut factors: Vec<String> = term.factors.iter().map(|atom| self.atom(atom)).collect();
            factors.extend(
                (term.coefficient.unsigned_abs() != 1).then(|| term.coefficient.unsigned_abs().to_string()),
            );
            parts.push(format!("{}{}", if term.coefficient < 0 { "-" } else { "" }, factors.join("*")));
        }
        if index.constant_term() != 0 || parts.is_empty() {
            parts.push(index.constant_term().to_string());
        }
        parts.join(" + ").replace("+ -", "- ")
    }

    fn atom(&mut self, atom: &Atom) -> String {
        let mut operand = |index: &Index| match index.as_const().is_some() || index.as_atom().is_some() {
            true => self.index(index),
            false => format!("({})", self.index(index)),
        };
        match atom {
            Atom::Div(a, b) => format!("({} / {})", operand(a), operand(b)),
            Atom::Mod(a, b) => format!("({} % {})", operand(a), operand(b)),
            Atom::Min(a, b) => format!("min({}, {})", self.index(a), self.index(b)),
            Atom::Max(a, b) => format!("max({}, {})", self.index(a), self.index(b)),
            Atom::Symbol(symbol) => self.symbol(symbol),
            Atom::Var(var) => self.vars.of("i", var),
            Atom::Read(expr, _) => self.expr(expr),
        }
    }

    fn element(&mut self, value: &Value, at: &[Index]) -> String {
        format!("{}[{}]", self.value(value), self.list(at, Printer::index))
    }

    fn expr(&mut self, expr: &Expr) -> String {
        if self.written.0.contains_key(expr) {
            return self.written.of("e", expr);
        }
        let text = match expr.kind() {
            ExprKind::Const(value) => value.to_string(),
            ExprKind::Index(index) if index.as_atom().is_some() => self.index(index),
            ExprKind::Index(index) => format!("({})", self.index(index)),
            ExprKind::NonNegative(index) => format!("({} >= 0)", self.index(index)),
            ExprKind::Local(local) => self.locals.of("v", local),
            ExprKind::Load(value, at) => self.element(value, at),
            ExprKind::Unary(op, a) => format!("{}({})", format!("{op:?}").to_lowercase(), self.expr(a)),
            ExprKind::Binary(op, a, b) => match op.sign() {
                Some(sign) => format!("({} {sign} {})", self.expr(a), self.expr(b)),
                None => format!("{}({}, {})", format!("{op:?}").to_lowercase(), self.expr(a), self.expr(b)),
            },
            ExprKind::Select(c, a, b) => format!("({} ? {} : {})", self.expr(c), self.expr(a), self.expr(b)),
            ExprKind::Cast(a) => format!("{}({})", expr.elem(), self.expr(a)),
            ExprKind::Bitcast(a) => format!("bits_as_{}({})", expr.elem(), self.expr(a)),
            ExprKind::Reduce(reduction, n) => self.reduction(reduction, *n),
        };
        if self.shared.contains(expr) { format!("({} := {text})", self.written.of("e", expr)) } else { text }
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
                Stmt::External(call) => {
                    let mut vectors = Vec::from_iter(call.vectors().map(|vector| self.element(vector, &[])));
                    format!(
                        "{} = extern {}({})",
                        vectors.pop().unwrap_or_default(),
                        call.function,
                        vectors.join(", ")
                    )
                }
                Stmt::DecodeImage(vectors) => {
                    format!(
                        "decode_image({})",
                        vectors.each_ref().map(|vector| self.element(vector, &[])).join(", ")
                    )
                }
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

    fn region(&mut self, head: String, region: &Region) {
        self.indented(head, |p| {
            region.nodes.iter().for_each(|node| p.node(node));
            let results = p.list(&region.results, Printer::value);
            p.line(format!("yield {results}"));
        });
    }

    fn node(&mut self, node: &Node) {
        (self.vars, self.locals) = Default::default();
        self.find_shared(node.own_exprs());
        if !node.origins.is_empty() {
            let origins =
                self.list(&node.origins, |_, o| format!("{} {:?}", o.operator.escape_debug(), o.name));
            self.line(format!("# {origins}"));
        }
        for value in node.reads() {
            if let (Some(tensor), false) = (value.data(), self.values.0.contains_key(&value)) {
                let name = self.value(&value);
                self.line(format!("{name} = {tensor:?}"));
            }
        }
        let parts = [self.list(&node.outputs, Printer::declared), self.list(&node.defines, Printer::bounded)];
        let head = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ");
        let head = if head.is_empty() { head } else { head + " = " };
        match &node.kind {
            NodeKind::Compute(compute) => {
                let (axes, results) = (self.axes(&compute.axes), self.list(&compute.results, Printer::expr));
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
                let mut text =
                    format!("{head}loop({} < {}", self.symbol(&repeat.counter), self.index(&repeat.trips));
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

    fn ports(&mut self, keyword: &str, ports: &[Port]) {
        for port in ports {
            let buffers = self.list(&port.buffers, |p, buffer| match buffer.role {
                Role::Data => p.declared(&buffer.value),
                role => format!("{role:?} {}", p.declared(&buffer.value)),
            });
            self.line(format!("{keyword} {:?} {buffers}", port.name));
        }
    }
}

macro_rules! printed {
    ($($item:ty => $print:expr),*) => {$(
        impl fmt::Display for $item {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let print: fn(&mut Printer, &$item) -> String = $print;
                f.write_str(&print(&mut Printer::default(), self))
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
        for symbol in &program.dims {
            let dim = printer.bounded(symbol);
            printer.line(format!("dim {dim}"));
        }
        printer.ports("input", &program.inputs);
        let states = |side: fn(&State) -> &Value| {
            Vec::from_iter(program.states.iter().map(|state| Port::tensor(&state.name, side(state).clone())))
        };
        printer.ports("state", &states(|state| &state.before));
        program.nodes.iter().for_each(|node| printer.node(node));
        printer.ports("output", &program.outputs);
        printer.ports("keep", &states(|state| &state.after));
        printer.lines.join("\n") + "\n"
    }
);
