//! Prints the statements of one function. Names are given in order of use, so equal work gives equal text.

use super::helpers::Helpers;
use super::literal::{enclosed, operand, scalar_type, stored_type};
use super::vector::{as_lane, from_lane};
use crate::lir::{Access, Loop, Op, OpKind, Reg, Stmt};
use kilnc_ir::{Elem, Local, Symbol, Value, Var};
use std::collections::{HashMap, HashSet};

/// A call in the entry point, less the sizes, whose names only the entry point knows.
pub struct Call {
    pub comment: String,
    pub function: String,
    pub arrays: Vec<Value>,
    pub sizes: Vec<Symbol>,
    pub defined: Vec<Symbol>,
    pub can_fail: bool,
    pub profile_hook: Option<String>,
}

pub struct FunctionPrinter<'a> {
    pub helpers: &'a mut Helpers,
    pub arrays: HashMap<Value, String>,
    pub symbols: HashMap<Symbol, String>,
    /// The symbols that had no name yet, in order of use.
    pub new_symbols: Vec<Symbol>,
    /// In a kernel, the sizes that it sets through pointers. `None` in the entry point, which has variables.
    pub defined: Option<Vec<Symbol>>,
    pub calls: &'a [Call],
    pub can_fail: bool,
    pub text: String,
    /// Of the arrays and registers that are in scope.
    pub declarations: Vec<String>,
    /// Whether index arithmetic that may pass 32 bits has to ask for 64.
    pub widens_indices: bool,
    vars: HashMap<Var, String>,
    locals: HashMap<Local, String>,
    depth: usize,
    loop_depth: usize,
}

impl<'a> FunctionPrinter<'a> {
    pub fn new(helpers: &'a mut Helpers) -> FunctionPrinter<'a> {
        let (arrays, symbols, new_symbols, vars, locals, text) = Default::default();
        FunctionPrinter {
            widens_indices: helpers.target.pointer_bytes() != Some(8),
            declarations: Vec::new(),
            helpers,
            arrays,
            symbols,
            new_symbols,
            defined: None,
            calls: &[],
            can_fail: false,
            text,
            vars,
            locals,
            depth: 1,
            loop_depth: 0,
        }
    }

    pub fn line(&mut self, text: &str) {
        self.text += &format!("{}{text}\n", "    ".repeat(self.depth));
    }

    pub fn symbol(&mut self, symbol: &Symbol) -> String {
        let fresh = || {
            self.new_symbols.push(symbol.clone());
            format!("n{}", self.new_symbols.len() - 1)
        };
        self.symbols.entry(symbol.clone()).or_insert_with(fresh).clone()
    }

    pub fn var(&mut self, var: &Var) -> String {
        self.vars.get(var).expect("a variable is used inside its loop").clone()
    }

    pub fn local(&mut self, local: &Local) -> String {
        let next = self.locals.len();
        self.locals.entry(local.clone()).or_insert_with(|| format!("v{next}")).clone()
    }

    pub fn block(&mut self, block: &[Stmt]) {
        block.iter().for_each(|stmt| self.statement(stmt));
    }

    fn braced(&mut self, head: &str, block: &[Stmt]) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
        let visible = self.declarations.len();
        self.block(block);
        self.declarations.truncate(visible);
        self.depth -= 1;
    }

    fn declared(&mut self, reg: &Reg) -> String {
        let elem = reg.local.elem();
        let kind = if reg.lanes > 1 { self.helpers.vector_type(elem) } else { scalar_type(elem).into() };
        let declaration = format!("{kind} {}", self.local(&reg.local));
        self.declarations.push(declaration.clone());
        declaration
    }

    fn statement(&mut self, stmt: &Stmt) {
        let text = match stmt {
            Stmt::Let(reg, value @ Op { kind: OpKind::Load(_), elem: Elem::F32, lanes: 8.., .. }) => {
                format!("{} = {}({});", self.declared(reg), self.helpers.primitive("hold"), self.op(value))
            }
            Stmt::Let(reg, value) => format!("{} = {};", self.declared(reg), self.op(value)),
            Stmt::Set(reg, Op { kind: OpKind::Reg(same), .. }) if reg.local == *same => return,
            Stmt::Set(reg, value) => format!("{} = {};", self.local(&reg.local), self.op(value)),
            Stmt::SetLane(reg, lane, value) => {
                format!(
                    "{}[{}] = {};",
                    self.local(&reg.local),
                    self.index(lane),
                    as_lane(value.elem, self.op(value))
                )
            }
            Stmt::Store(access, value) if value.lanes == 1 => {
                format!("{} = {};", self.element(access), self.op(value))
            }
            // The store itself drops the high bits.
            Stmt::Store(access, whole @ Op { kind: OpKind::Cast(wide), elem: Elem::I8 | Elem::U8, .. })
                if wide.elem == Elem::I32 =>
            {
                let (address, count, text) =
                    (self.address(access), self.partial_count(access, whole), self.op(wide));
                self.helpers.vector_store(whole.elem, address, text, count) + ";"
            }
            Stmt::Store(access, value) => {
                let (address, count, text) =
                    (self.address(access), self.partial_count(access, value), self.op(value));
                self.helpers.vector_store(value.elem, address, text, count) + ";"
            }
            Stmt::Copy(to, from) => {
                let call =
                    format!("memcpy({}, {}, {});", self.address(to), self.address(from), self.bytes(to));
                self.unless_empty(to, call)
            }
            Stmt::Clear(access) => {
                let call = format!("memset({}, 0, {});", self.address(access), self.bytes(access));
                self.unless_empty(access, call)
            }
            Stmt::Prefetch(access) => {
                // The address may lie past the array, where C does not let a pointer go.
                let offset = self.index(&(&access.at * access.array.elem().bytes()));
                format!(
                    "__builtin_prefetch((const void *)((uintptr_t){} + (uintptr_t)({offset})), 0, 2);",
                    self.arrays[&access.array]
                )
            }
            Stmt::StackArray(array) => {
                let name = format!("spill{}", self.arrays.len());
                self.arrays.insert(array.clone(), name.clone());
                format!("{} {name}[{}];", stored_type(array.elem()), array.shape()[0])
            }
            Stmt::For(repeat) => {
                let closing = self.counted_loop(repeat);
                self.line(&closing);
                return self.settle_sums(&repeat.body);
            }
            Stmt::Forever(body) => {
                self.braced("for (;;)", body);
                "}".into()
            }
            Stmt::If(condition, then, otherwise) => {
                let head = format!("if ({})", self.op(condition));
                self.braced(&head, then);
                if !otherwise.is_empty() {
                    self.braced("} else", otherwise);
                }
                "}".into()
            }
            Stmt::Break => "break;".into(),
            Stmt::Fail(status) => {
                self.can_fail = true;
                format!("return {}; /* {status} */", *status as i32)
            }
            Stmt::Return(value) => format!("return {};", self.op(value)),
            Stmt::SetSize(symbol, size) => {
                let size = format!("(ptrdiff_t){}", enclosed(self.index(size)));
                match &mut self.defined {
                    Some(defined) => {
                        defined.push(symbol.clone());
                        format!("*size{} = {size};", defined.len() - 1)
                    }
                    None => format!("{} = {size};", self.symbol(symbol)),
                }
            }
            Stmt::Routine(call) => {
                let mut arguments: Vec<String> =
                    call.arrays.iter().map(|(access, _)| self.address(access)).collect();
                arguments.extend(call.sizes.iter().map(|size| self.index(size)));
                format!("{}({});", self.helpers.routine(call.routine), arguments.join(", "))
            }
            Stmt::DecodeImage(arrays) => {
                let arguments = arrays.each_ref().map(|array| self.arrays[array].clone()).join(", ");
                format!("{}({arguments});", self.helpers.image_decoder())
            }
            Stmt::Tick(reg) => {
                let tick = self.helpers.get("tick", |_, _| include_str!("tick.c").trim_end().into());
                format!("{} = {tick}();", self.declared(reg))
            }
            Stmt::Call(number) => return self.call(*number),
        };
        self.line(&text);
    }

    /// Signed sums wrap by way of unsigned ones. If code after the loop converts the sum back, GCC 12 reuses
    /// the unsigned value, and its vectoriser then gives a wrong one. An empty `asm` hides that they are equal:
    /// tests/compilers/wrapping_sum.c.
    fn settle_sums(&mut self, body: &[Stmt]) {
        use kilnc_ir::BinaryOp::{Add, Mul, Sub};
        let (mut sums, mut own): (Vec<&Reg>, Vec<&Reg>) = Default::default();
        Stmt::visit_all(body, &mut |stmt| match stmt {
            Stmt::Let(reg, _) => own.push(reg),
            Stmt::Set(reg, Op { kind: OpKind::Binary(Add | Sub | Mul, _), elem, lanes: 1 })
                if elem.is_signed_int() && !own.contains(&reg) && !sums.contains(&reg) =>
            {
                sums.push(reg)
            }
            _ => {}
        });
        for sum in sums {
            let settle = self.helpers.get("settle", |_, name| {
                format!(
                    "#if defined(__GNUC__) && !defined(__clang__)\n#define {name}(sum) __asm__(\"\" : \"+r\"(sum))\n\
                     #else\n#define {name}(sum) (void)0\n#endif"
                )
            });
            let name = self.local(&sum.local);
            self.line(&format!("{settle}({name});"));
        }
    }

    fn counted_loop(&mut self, Loop { var, start, end, parallel, body }: &Loop) -> String {
        let kind = if self.needs_64_bits(end) { "int64_t" } else { "ptrdiff_t" };
        let (name, start, end) = (format!("i{}", self.loop_depth), self.index(start), self.index(end));
        let head = format!("for ({kind} {name} = {start}; {name} < {end}; {name}++)");
        let outer = self.vars.insert(var.clone(), name.clone());
        self.loop_depth += 1;
        if *parallel {
            let call = self.outlined(body);
            self.text += &format!(
                "#ifdef _OPENMP\n#pragma omp parallel for num_threads({end}) schedule(static)\n#endif\n"
            );
            self.line(&format!("{head} {{"));
            self.line(&format!("    {call};"));
        } else {
            self.braced(&head, body);
        }
        self.loop_depth -= 1;
        match outer {
            Some(outer) => self.vars.insert(var.clone(), outer),
            None => self.vars.remove(var),
        };
        "}".into()
    }

    /// A call of a new function with these statements. The function that clang makes of a parallel region lacks
    /// the kernel's `target` attribute: tests/compilers/parallel_target.c.
    fn outlined(&mut self, body: &[Stmt]) -> String {
        let mut visible = self.declarations.clone();
        let (outer_text, depth) = (std::mem::take(&mut self.text), std::mem::replace(&mut self.depth, 1));
        self.block(body);
        let text = std::mem::replace(&mut self.text, outer_text);
        (self.depth, self.declarations) = (depth, visible.clone());
        let sizes = (0..self.new_symbols.len()).map(|n| format!("ptrdiff_t n{n}"));
        visible.extend(sizes.chain((0..self.loop_depth).map(|depth| format!("ptrdiff_t i{depth}"))));
        let name_in =
            |declaration: &String| declaration.rsplit([' ', '*']).next().unwrap_or_default().to_owned();
        let used: HashSet<&str> = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
        visible.retain(|declaration| used.contains(name_in(declaration).as_str()));
        let arguments: Vec<String> = visible.iter().map(name_in).collect();
        format!("{}({})", self.helpers.share_of_thread(visible, &text), arguments.join(", "))
    }

    fn call(&mut self, number: usize) {
        let call = &self.calls[number];
        let mut arguments: Vec<String> = call.arrays.iter().map(|array| self.arrays[array].clone()).collect();
        arguments.extend(call.sizes.iter().map(|symbol| self.symbol(symbol)));
        arguments.extend(call.defined.iter().map(|symbol| format!("&{}", self.symbol(symbol))));
        let text = format!("{}({})", call.function, arguments.join(", "));
        call.comment.lines().for_each(|line| self.line(line));
        call.profile_hook.iter().for_each(|hook| self.line(&format!("{hook}({number});")));
        self.line(&if call.can_fail {
            format!("if ((status = {text}) != 0) return status;")
        } else {
            text + ";"
        });
        call.profile_hook.iter().for_each(|hook| self.line(&format!("{hook}(-1);")));
    }

    /// The pointer to an empty buffer may be null, which the library's functions do not allow.
    fn unless_empty(&mut self, access: &Access, call: String) -> String {
        if access.count.range().min > 0 {
            call
        } else {
            format!("if ({} > 0) {call}", self.index(&access.count))
        }
    }

    fn bytes(&mut self, access: &Access) -> String {
        let bytes = &access.count * access.array.elem().bytes();
        if bytes.as_const().is_some() {
            self.index(&bytes)
        } else {
            format!("(size_t){}", enclosed(self.index(&bytes)))
        }
    }

    fn element(&mut self, access: &Access) -> String {
        let array = self.arrays[&access.array].clone();
        format!(
            "{}[{}]",
            if array.starts_with('(') { format!("({array})") } else { array },
            self.index(&access.at)
        )
    }

    fn address(&mut self, access: &Access) -> String {
        if access.at.is(0) {
            self.arrays[&access.array].clone()
        } else {
            format!("&{}", self.element(access))
        }
    }

    fn partial_count(&mut self, access: &Access, vector: &Op) -> Option<String> {
        let count = self.index(&access.count);
        let count =
            if access.count.as_const().is_some() { count } else { format!("(int){}", enclosed(count)) };
        (!access.count.is(vector.lanes as i64)).then_some(count)
    }

    fn predicate(&mut self, condition: &Op) -> String {
        match &condition.kind {
            OpKind::Binary(op, pair) if op.is_comparison() => {
                let operands = [self.op(&pair[0]), self.op(&pair[1])];
                self.helpers.predicate(*op, pair[0].elem, operands)
            }
            _ => {
                let mask = self.op(condition);
                self.helpers.predicate_as("test", mask)
            }
        }
    }

    /// C may keep the result of float arithmetic in a wider format until it is cast or assigned, as on the x87.
    fn rounded(&mut self, op: &Op) -> String {
        use kilnc_ir::BinaryOp::{Add, Div, Mul, Sub};
        match op.kind {
            OpKind::Binary(Add | Sub | Mul | Div, _) if op.elem.is_float() && op.lanes == 1 => {
                format!("({})({})", scalar_type(op.elem), self.op(op))
            }
            _ => self.op(op),
        }
    }

    fn op(&mut self, op: &Op) -> String {
        let (elem, is_vector) = (op.elem, op.lanes > 1);
        if let OpKind::Select(all) = &op.kind
            && all[0].lanes > 1
        {
            let operands = [self.predicate(&all[0]), self.op(&all[1]), self.op(&all[2])];
            return self.helpers.vector_select(elem, operands);
        }
        self.helpers.uses_floats |=
            op.operands().iter().chain([op]).any(|op| matches!(op.elem, Elem::F32 | Elem::F64));
        let operands: Vec<String> = op.operands().iter().map(|operand| self.rounded(operand)).collect();
        let text = |n: usize| operands[n].clone();
        match &op.kind {
            OpKind::Const(value) => operand(*value),
            OpKind::Reg(local) => self.local(local),
            OpKind::Index(index) => format!("(int64_t){}", enclosed(self.index(index))),
            OpKind::NonNegative(index) => self.nonnegative(index),
            OpKind::Load(access) if is_vector => {
                let (address, count) = (self.address(access), self.partial_count(access, op));
                self.helpers.vector_load(elem, address, count)
            }
            OpKind::Load(access) if elem == Elem::Bool => format!("{} != 0", self.element(access)),
            OpKind::Load(access) => self.element(access),
            OpKind::Unary(unary, _) if is_vector => self.helpers.vector_unary(*unary, text(0)),
            OpKind::Unary(unary, _) => self.helpers.unary(*unary, elem, text(0)),
            OpKind::Binary(binary, pair) => {
                let print = if is_vector { Helpers::vector_binary } else { Helpers::binary };
                print(self.helpers, *binary, pair[0].elem, [text(0), text(1)], pair[1].as_const())
            }
            OpKind::MultiplyAdd(_) if is_vector => {
                format!("{}({})", self.helpers.primitive("fma"), operands.join(", "))
            }
            OpKind::MultiplyAdd(_) => format!("fmaf({})", operands.join(", ")),
            OpKind::Select(_) if elem.is_int() && !is_vector => {
                // Arms of different C types would be converted to a common one, with a warning.
                let [then, otherwise] =
                    [1, 2].map(|n| format!("({}){}", scalar_type(elem), enclosed(text(n))));
                format!("{} ? {then} : {otherwise}", enclosed(text(0)))
            }
            OpKind::Select(_) => {
                format!("{} ? {} : {}", enclosed(text(0)), enclosed(text(1)), enclosed(text(2)))
            }
            OpKind::Cast(a) if is_vector => self.helpers.vector_cast(a.elem, elem, text(0)),
            OpKind::Cast(a) => self.helpers.cast(a.elem, elem, text(0)),
            OpKind::Bitcast(_) if is_vector => {
                format!("({}){}", self.helpers.vector_type(elem), enclosed(text(0)))
            }
            OpKind::Bitcast(a) => self.helpers.bitcast(a.elem, elem, text(0)),
            OpKind::Splat(_) => self.helpers.splat(elem, text(0)),
            OpKind::Gather(_) => {
                let lanes: Vec<String> = operands.into_iter().map(|lane| as_lane(elem, lane)).collect();
                format!("({}){{{}}}", self.helpers.vector_type(elem), lanes.join(", "))
            }
            OpKind::Lane(_, lane) => from_lane(elem, format!("{}[{}]", enclosed(text(0)), self.index(lane))),
            OpKind::Across(binary, _) => self.helpers.across(*binary, elem, text(0)),
        }
    }
}
