//! Prints the statements of one function. Names are given in order of use, so equal work gives equal text.

use super::helpers::{Helpers, definition};
use super::literal::{enclosed, scalar_type, stored_type};
use super::signature::{parameter_name, used_in};
use super::vector::{as_lane, held_as};
use crate::lir::{Access, Loop, LoopKind, Op, OpKind, Override, Reg, Stmt};
use kilnc_ir::{Elem, Local, Symbol, Value, Var};
use std::collections::{BTreeSet, HashMap};

/// A call in the entry point, less the sizes, whose names only the entry point knows.
#[derive(Clone)]
pub struct Call {
    pub comment: String,
    pub function: String,
    pub arrays: Vec<Value>,
    pub sizes: Vec<Symbol>,
    pub defined: Vec<Symbol>,
    /// For a function that several kernels share, the numbers in which this one differs.
    pub own_sizes: Vec<u64>,
    pub can_fail: bool,
    pub profile_hook: Option<String>,
    /// Among the kernels of all entries.
    pub number: usize,
    /// Whether the function calls the hook itself, and so takes that number.
    pub has_pieces: bool,
    pub is_followed_by_hook: bool,
    /// Of the kernel's code, with its own sizes.
    pub text_hash: u64,
    pub probes: Vec<super::probe::Probe>,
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
    /// The most work between two calls of the hook.
    pub hook_every: u32,
    pub inner_loops: BTreeSet<String>,
    pub text: String,
    /// Of the arrays and registers that are in scope.
    pub declarations: Vec<String>,
    /// Whether index arithmetic that may pass 32 bits has to ask for 64.
    pub widens_indices: bool,
    /// Whether it marks the numbers that may become parameters.
    pub marks_sizes: bool,
    vars: HashMap<Var, String>,
    locals: HashMap<Local, String>,
    depth: usize,
    loop_depth: usize,
}

impl<'a> FunctionPrinter<'a> {
    pub fn new(helpers: &'a mut Helpers) -> FunctionPrinter<'a> {
        let (arrays, symbols, new_symbols, vars, locals, text) = Default::default();
        FunctionPrinter {
            widens_indices: helpers.target.pointer_bytes != Some(8),
            marks_sizes: false,
            declarations: Vec::new(),
            helpers,
            arrays,
            symbols,
            new_symbols,
            defined: None,
            calls: &[],
            can_fail: false,
            hook_every: u32::MAX,
            inner_loops: BTreeSet::new(),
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
        for (position, stmt) in block.iter().enumerate() {
            self.statement(stmt);
            // GCC would add a sum's products to each other first, which takes one more instruction than a chain.
            if self.helpers.target.has_fixed_layout && continues_sum(stmt, &block[position + 1..]) {
                self.settle_sums(std::slice::from_ref(stmt));
            }
        }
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
            Stmt::Let(reg, value @ Op { kind: OpKind::Load(_), .. })
                if self.helpers.target.c.holds_loads && value.lanes > 1 =>
            {
                let hold =
                    self.helpers.primitive(if value.elem == Elem::F32 { "hold_f32" } else { "hold_i32" });
                format!("{} = {hold}({});", self.declared(reg), self.op(value))
            }
            Stmt::Let(reg, value) => format!("{} = {};", self.declared(reg), self.op(value)),
            Stmt::Set(reg, Op { kind: OpKind::Reg(same), .. }) if reg.local == *same => return,
            Stmt::Set(reg, value) => format!("{} = {};", self.local(&reg.local), self.op(value)),
            Stmt::SetLane(reg, lane, value) => {
                let arguments = [
                    format!("&{}", self.local(&reg.local)),
                    self.index(lane),
                    as_lane(value.elem, self.op(value)),
                ];
                self.helpers.called(&format!("set_lane_{}", held_as(value.elem)), &arguments) + ";"
            }
            Stmt::Store(access, value) if value.lanes == 1 => {
                format!("{} = {};", self.element(access), self.op(value))
            }
            Stmt::Store(access, value) if value.lanes > self.helpers.target.lanes => {
                format!(
                    "{}({}, {});",
                    self.helpers.primitive("store_narrow"),
                    self.address(access),
                    self.op(value)
                )
            }
            // The store itself drops the high bits.
            Stmt::Store(
                access,
                whole @ Op { kind: OpKind::Cast(wide), elem: Elem::I8 | Elem::U8 | Elem::I16, .. },
            ) if wide.elem == Elem::I32 => {
                let address = self.address(access);
                let count = self.partial_count(access, whole);
                let text = self.op(wide);
                self.helpers.vector_store(whole.elem, address, text, count) + ";"
            }
            Stmt::Store(access, value) => {
                let address = self.address(access);
                let count = self.partial_count(access, value);
                let text = self.op(value);
                self.helpers.vector_store(value.elem, address, text, count) + ";"
            }
            Stmt::Copy(to, from) => {
                let from = self.address(from);
                self.block_operation(to, ["memcpy", "const void *from", &from], self.helpers.target.c.copy)
            }
            Stmt::Fill(to, value) => {
                let byte = if to.array.elem().bytes() == 1 {
                    format!("(uint8_t){}", enclosed(self.op(value)))
                } else {
                    "0".into()
                };
                self.block_operation(to, ["memset", "uint8_t byte", &byte], self.helpers.target.c.fill)
            }
            Stmt::Prefetch(access) => {
                // The address may lie past the array, where C does not let a pointer go.
                let offset = self.shareable_index(&(&access.at * access.array.elem().bytes()));
                let address = format!(
                    "(const void *)((uintptr_t){} + (uintptr_t)({offset}))",
                    self.arrays[&access.array]
                );
                self.helpers.called("prefetch", &[address]) + ";"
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
            Stmt::Fence => "KC_HAS_EFFECT;".into(),
            Stmt::Piece(work) => {
                self.can_fail = true;
                let [call, count] = super::hook::before_piece(*work, self.hook_every);
                self.line(&call);
                count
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
            Stmt::Override(Override { code, starts, .. }) => {
                let names = ["const {} *x", "const {} *w", "{} *sums", "{} *scratch"];
                let declared =
                    |(start, name): (&Access, &str)| name.replace("{}", stored_type(start.array.elem()));
                let parameters = starts.iter().zip(names).map(declared).collect();
                let arguments: Vec<String> = starts.iter().map(|start| self.address(start)).collect();
                self.helpers.uses_vectors = true;
                let name = self.helpers.numbered("KC_INLINE", "tiles", parameters, &code.body);
                self.inner_loops.insert(name.clone());
                format!("{name}({});", arguments.join(", "))
            }
            Stmt::DecodeImage(arrays) => {
                let arguments = arrays.each_ref().map(|array| self.arrays[array].clone()).join(", ");
                format!("{}({arguments});", self.helpers.image_decoder())
            }
            Stmt::External(call) => self.external_call(call),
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

    fn counted_loop(&mut self, Loop { var, start, end, kind: loop_kind, body }: &Loop) -> String {
        let kind = if self.needs_64_bits(end) { "int64_t" } else { "ptrdiff_t" };
        let name = format!("i{}", self.loop_depth);
        let start = self.index(start);
        // To unroll a loop of an unknown count, the C compiler would write a second one for the rest.
        let end = if *loop_kind == LoopKind::Unrolled { self.index(end) } else { self.shareable_index(end) };
        let outer = self.vars.insert(var.clone(), name.clone());
        self.loop_depth += 1;
        if *loop_kind == LoopKind::Parallel {
            let call = self.outlined(body);
            // MSVC's OpenMP wants the variable declared before the loop.
            self.line("{");
            self.line(&format!("    {kind} {name};"));
            self.text += &format!(
                "#ifdef _OPENMP\n#pragma omp parallel for num_threads({end}) schedule(static)\n#endif\n"
            );
            self.line(&format!("    for ({name} = {start}; {name} < {end}; {name}++) {call};"));
        } else {
            if *loop_kind == LoopKind::Unrolled {
                let request = self.helpers.get("unroll", |_, name| {
                    format!("#if __GNUC__ >= 8 || __clang_major__ >= 13\n#define {name} _Pragma(\"GCC unroll 4\")\n#else\n#define {name}\n#endif")
                });
                self.line(&request);
            }
            self.braced(&format!("for ({kind} {name} = {start}; {name} < {end}; {name}++)"), body);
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
        let outer_text = std::mem::take(&mut self.text);
        let depth = std::mem::replace(&mut self.depth, 0);
        self.block(body);
        let text = std::mem::replace(&mut self.text, outer_text);
        (self.depth, self.declarations) = (depth, visible.clone());
        let sizes = (0..self.new_symbols.len()).map(|n| format!("ptrdiff_t n{n}"));
        visible.extend(sizes.chain((0..self.loop_depth).map(|depth| format!("ptrdiff_t i{depth}"))));
        let visible = used_in(&text, visible);
        let arguments = Vec::from_iter(visible.iter().map(|one| parameter_name(one))).join(", ");
        let body = format!("KC_HAS_EFFECT;\n{text}");
        format!("{}({arguments})", self.helpers.numbered("KC_KERNEL", "share", visible, &body))
    }

    fn call(&mut self, number: usize) {
        let call = &self.calls[number];
        let mut arguments: Vec<String> = call.arrays.iter().map(|array| self.arrays[array].clone()).collect();
        arguments.extend(call.sizes.iter().map(|symbol| self.symbol(symbol)));
        arguments.extend(call.defined.iter().map(|symbol| format!("&{}", self.symbol(symbol))));
        if call.has_pieces {
            arguments.push(call.number.to_string());
        }
        arguments.extend(call.own_sizes.iter().map(u64::to_string));
        let text = format!("{}({})", call.function, arguments.join(", "));
        for line in call.comment.lines() {
            self.line(line);
        }
        for hook in call.profile_hook.iter() {
            self.line(&format!("{hook}({number});"));
        }
        self.line(&if call.can_fail {
            format!("if ((status = {text}) != 0) return status;")
        } else {
            text + ";"
        });
        for hook in call.profile_hook.iter() {
            self.line(&format!("{hook}(-1);"));
        }
        for probe in &call.probes {
            self.probe(probe);
        }
        if call.is_followed_by_hook {
            self.line(&format!("KC_HOOK({});", call.number));
        }
    }

    /// A call of the library's function, or of the target's own for that size.
    fn block_operation(
        &mut self,
        to: &Access,
        [function, parameter, source]: [&str; 3],
        own: fn(usize) -> Option<String>,
    ) -> String {
        let address = self.address(to);
        let bytes = &to.count * to.array.elem().bytes();
        if let Some(body) = bytes.as_usize().filter(|&bytes| bytes > 0).and_then(own) {
            self.helpers.uses_vectors = true;
            let name = format!("{function}_{bytes}");
            let define = |_: &mut Helpers, name: &str| {
                definition("KC_INLINE", "void", name, &format!("void *to, {parameter}"), &body)
            };
            return format!("{}({address}, {source});", self.helpers.get(&name, define));
        }
        let size = if bytes.as_const().is_some() {
            self.index(&bytes)
        } else {
            format!("(size_t){}", enclosed(self.index(&bytes)))
        };
        let call = format!("(void)kc_{function}({address}, {source}, {size});");
        // The pointer to an empty buffer may be null, which the library's functions do not allow.
        if to.count.range().min > 0 { call } else { format!("if ({} > 0) {call}", self.index(&to.count)) }
    }
}

/// Whether the statement adds a product with a loaded weight to a scalar that a later one sets too.
fn continues_sum(stmt: &Stmt, later: &[Stmt]) -> bool {
    let Stmt::Set(sum, Op { kind: OpKind::Binary(_, pair), lanes: 1, .. }) = stmt else { return false };
    let OpKind::Binary(_, factors) = &pair[1].kind else { return false };
    let is_loaded =
        matches!(&factors[1].kind, OpKind::Cast(weight) if matches!(weight.kind, OpKind::Load(_)));
    is_loaded && later.iter().any(|other| matches!(other, Stmt::Set(again, _) if again == sum))
}
