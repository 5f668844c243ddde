//! Prints loop IR as text, for reading and for the snapshots of tests. Indices look as they do in the IR.

use super::{Access, Loop, LoopKind, Module, Op, OpKind, Reg, Stmt, arrays_in};
use kilnc_ir::{Index, Printer, Value};
use std::fmt;

#[derive(Default)]
struct LoopPrinter {
    names: Printer,
    text: String,
    depth: usize,
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = LoopPrinter::default();
        for (role, arrays) in [("input", &self.inputs), ("output", &self.outputs), ("state", &self.states)] {
            printer.declare(role, arrays);
        }
        for (number, kernel) in self.kernels.iter().enumerate() {
            for nest in &kernel.nests {
                // With its key, the comment is a line for a file of schedules.
                let key = nest.tuning.as_ref().map_or(String::new(), |tuning| format!("{} ", tuning.key));
                if let Some(schedule) = &nest.schedule {
                    printer.line(&format!("# {key}{schedule}"));
                }
            }
            let arrays = Vec::from_iter(arrays_in([&kernel.body]).into_iter().map(|(array, _)| array));
            let parameters = Vec::from_iter(arrays.iter().map(|array| printer.names.declared(array)));
            printer.braced(&format!("kernel {number}({})", parameters.join(", ")), &kernel.body);
            for level in &kernel.levels {
                printer.braced(&format!("kernel {number} on level {}", level.number), &level.body);
            }
        }
        printer.braced("entry", &self.entry);
        if !self.reset.is_empty() {
            printer.braced("reset", &self.reset);
        }
        f.write_str(&printer.text)
    }
}

impl LoopPrinter {
    fn line(&mut self, text: &str) {
        self.text += &format!("{}{text}\n", "  ".repeat(self.depth));
    }

    fn declare(&mut self, role: &str, arrays: &[Value]) {
        for array in arrays {
            let declared = self.names.declared(array);
            self.line(&format!("{role} {declared}"));
        }
    }

    fn braced(&mut self, head: &str, body: &[Stmt]) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
        for stmt in body {
            self.statement(stmt);
        }
        self.depth -= 1;
        self.line("}");
    }

    fn statement(&mut self, stmt: &Stmt) {
        let head = self.head(stmt);
        match stmt {
            Stmt::For(Loop { body, .. }) | Stmt::Forever(body) => self.braced(&head, body),
            Stmt::Override(own) => self.braced(&head, &own.meaning),
            Stmt::If(_, then, otherwise) => {
                self.braced(&head, then);
                if !otherwise.is_empty() {
                    self.braced("else", otherwise);
                }
            }
            _ => self.line(&head),
        }
    }

    /// The statement without the blocks in it.
    fn head(&mut self, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Let(reg, value) => {
                format!("let {}: {} = {}", self.reg(reg), type_of(value), self.op(value))
            }
            Stmt::Set(reg, value) => format!("{} = {}", self.reg(reg), self.op(value)),
            Stmt::SetLane(reg, lane, value) => {
                format!("{}.lane({}) = {}", self.reg(reg), self.index(lane), self.op(value))
            }
            Stmt::Store(to, value) => format!("{} = {}", self.access(to), self.op(value)),
            Stmt::Copy(to, from) => format!("copy {} from {}", self.access(to), self.access(from)),
            Stmt::Fill(to, value) => format!("fill {} with {}", self.access(to), self.op(value)),
            Stmt::Prefetch(access) => format!("prefetch {}", self.access(access)),
            Stmt::Fence => "fence".into(),
            Stmt::Piece(work) => format!("piece {work}"),
            Stmt::StackArray(array) => format!("stack {}", self.names.declared(array)),
            Stmt::For(Loop { var, start, end, kind, .. }) => {
                let kind = match kind {
                    LoopKind::Plain => "",
                    LoopKind::Unrolled => "unrolled ",
                    LoopKind::Parallel => "parallel ",
                };
                format!(
                    "{kind}for {} in {}..{}",
                    self.index(&var.index()),
                    self.index(start),
                    self.index(end)
                )
            }
            Stmt::Forever(_) => "loop".into(),
            Stmt::If(condition, ..) => format!("if {}", self.op(condition)),
            Stmt::Break => "break".into(),
            Stmt::Fail(status) => format!("fail {status:?}"),
            Stmt::Return(value) => format!("return {}", self.op(value)),
            Stmt::SetSize(symbol, size) => format!("{} = {}", self.names.symbol(symbol), self.index(size)),
            Stmt::Tick(reg) => format!("let {} = tick()", self.reg(reg)),
            Stmt::Override(own) => format!("inner loop({}) that means", self.accesses(&own.starts)),
            Stmt::DecodeImage(arrays) => format!("decode_image({})", self.arrays(arrays.iter())),
            Stmt::External(call) => format!("extern {:?}({})", call.function, self.arrays(call.vectors())),
            Stmt::Call(kernel) => format!("call {kernel}"),
        }
    }

    fn op(&mut self, op: &Op) -> String {
        let operands = Vec::from_iter(op.operands().iter().map(|operand| self.op(operand)));
        let call = |name: &str| format!("{}({})", name.to_lowercase(), operands.join(", "));
        match &op.kind {
            OpKind::Const(value) => value.to_string(),
            OpKind::Reg(local) => self.names.expr(&local.get()),
            OpKind::Index(index) => format!("index({})", self.index(index)),
            OpKind::NonNegative(index) => format!("({} >= 0)", self.index(index)),
            OpKind::Load(access) => self.access(access),
            OpKind::HasByteDot => "has_byte_dot()".into(),
            OpKind::Runs(runs) => format!("repeat({})", self.accesses(runs)),
            OpKind::Unary(unary, _) => call(&format!("{unary:?}")),
            OpKind::Binary(binary, _) => match binary.sign() {
                Some(sign) => format!("({} {sign} {})", operands[0], operands[1]),
                None => call(&format!("{binary:?}")),
            },
            OpKind::MultiplyAdd(_) => call("fma"),
            OpKind::Select(_) => format!("({} ? {} : {})", operands[0], operands[1], operands[2]),
            OpKind::Cast(_) => call(&op.elem.to_string()),
            OpKind::Bitcast(_) => call(&format!("bits_as_{}", op.elem)),
            OpKind::Splat(_) => call("splat"),
            OpKind::Gather(_) => call("gather"),
            OpKind::Lane(_, lane) => format!("{}.lane({})", operands[0], self.index(lane)),
            OpKind::Across(binary, _) => call(&format!("{binary:?}_lanes")),
            OpKind::Dot(dot, row, _) if dot.vector_rows() > Some(1) => {
                call(&format!("{}_row{row}", dot.name))
            }
            OpKind::Join(count, _) => call(&format!("join{count}")),
            OpKind::Dot(dot, ..) => call(dot.name),
            OpKind::DotResult(dot, row, _) => call(&format!("{}_result{row}", dot.name)),
        }
    }

    fn reg(&mut self, reg: &Reg) -> String {
        self.names.expr(&reg.local.get())
    }

    fn index(&mut self, index: &Index) -> String {
        self.names.index(index)
    }

    /// `array[at]` for one element, and `array[at; count]` for several.
    fn access(&mut self, Access { array, at, count }: &Access) -> String {
        let start = format!("{}[{}", self.names.value(array), self.index(at));
        if count.is(1) { format!("{start}]") } else { format!("{start}; {}]", self.index(count)) }
    }

    fn accesses(&mut self, accesses: &[Access]) -> String {
        Vec::from_iter(accesses.iter().map(|access| self.access(access))).join(", ")
    }

    fn arrays<'a>(&mut self, arrays: impl Iterator<Item = &'a Value>) -> String {
        Vec::from_iter(arrays.map(|array| self.names.value(array))).join(", ")
    }
}

fn type_of(op: &Op) -> String {
    if op.lanes == 1 { op.elem.to_string() } else { format!("{}x{}", op.elem, op.lanes) }
}
