//! Prints the kernels as functions: one for each level and one that chooses among those, or, where macros choose, one
//! with a body for each.

use super::families::{Family, families_of, filled, take_sizes};
use super::function::{Call, FunctionPrinter};
use super::helpers::{Helpers, level_suffix};
use super::literal::stored_type;
use super::names::{comment_text, words};
use super::signature::{declaration, parameter_name, used_in};
use super::structure::hashed;
use crate::Options;
use crate::lir::{Kernel, Stmt};
use kilnc_ir::{Symbol, Tensor, Value};
use std::collections::{BTreeSet, HashMap};

/// Kernels that are equal in this can share their functions. It has marks in place of their strides and loop counts.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Text {
    parameters: Vec<String>,
    /// By the number of the level, the best first; the last has none.
    bodies: Vec<(Option<u8>, String)>,
}

pub struct Printed {
    pub definitions: String,
    /// The bodies of the target itself, without those of its levels.
    pub base_bodies: String,
    /// One for each kernel.
    pub calls: Vec<Call>,
}

/// One kernel, before it is known which others share its function.
struct Draft {
    text: Text,
    /// The number for each mark of the text.
    sizes: Vec<u64>,
    /// As yet without a function.
    call: Call,
    /// The target's own that it uses.
    inner_loops: BTreeSet<String>,
}

pub fn print_kernels(kernels: &[&Kernel], helpers: &mut Helpers, options: &Options) -> Printed {
    let drafts = Vec::from_iter(kernels.iter().map(|kernel| draft(kernel, helpers, options)));
    let (families, memberships) = families_of(drafts.iter().map(|draft| (&draft.text, &draft.sizes[..])));
    let mut definitions = Vec::new();
    let mut names: Vec<String> = Vec::new();
    let mut calls = Vec::new();
    let mut base_bodies = String::new();
    for ((kernel, draft), number) in kernels.iter().zip(drafts).zip(memberships) {
        let Draft { text, sizes, mut call, inner_loops } = draft;
        let family = &families[number];
        let is_first_member = number == names.len();
        if is_first_member {
            for name in &inner_loops {
                helpers.note_caller(name);
            }
            let name = format!("kc_{}_{number}", main_operator(kernel, &call));
            let text = text.filled_for(family);
            let functions = text.functions(&name, call.can_fail, options.target.chooses_by_macros());
            base_bodies.extend(text.bodies.last().map(|(_, body)| body.as_str()));
            let schedule = kernel.description();
            definitions.push(format!("{}\n/* Schedule: {schedule}. */\n{functions}", call.comment));
            names.push(name);
        }
        call.function = names[number].clone();
        call.number = calls.len();
        call.own_sizes = family.arguments(&sizes);
        calls.push(call);
    }
    Printed { definitions: definitions.join("\n"), base_bodies, calls }
}

fn main_operator(kernel: &Kernel, call: &Call) -> String {
    let operators = kernel.origins.iter().map(|origin| words(&origin.operator));
    let otherwise = if call.arrays.is_empty() { "sizes" } else { "copy" };
    operators.min_by_key(|name| naming_rank(name)).unwrap_or(otherwise.into())
}

fn draft(kernel: &Kernel, helpers: &mut Helpers, options: &Options) -> Draft {
    let mut all = kernel.arrays();
    all.sort_by_key(|(array, is_written)| (*is_written, array.data().is_some()));
    // An empty array may have the address of another, which GCC warns of.
    let qualifier = if all.iter().any(|(array, _)| array.count().is(0)) { "" } else { "restrict " };
    let mut printer = FunctionPrinter::new(helpers);
    let mut arrays = Vec::new();
    let mut parameters = Vec::new();
    // Each level packs the weights anew, to the same bytes.
    let mut constants: HashMap<&Tensor, String> = HashMap::new();
    for (array, is_written) in &all {
        let (letter, constness) = match (is_written, array.data()) {
            (true, _) => ("y", ""),
            (_, Some(_)) => ("w", "const "),
            _ => ("x", "const "),
        };
        let mut declare = || {
            let name = format!("{letter}{}", arrays.len());
            parameters.push(format!("{constness}{} *{qualifier}{name}", stored_type(array.elem())));
            arrays.push(Value::clone(array));
            name
        };
        let name = match array.data() {
            Some(data) if !kernel.levels.is_empty() => constants.entry(data).or_insert_with(declare).clone(),
            _ => declare(),
        };
        printer.arrays.insert(array.clone(), name);
    }
    printer.defined = Some(Vec::new());
    printer.hook_every = options.hook_every.unwrap_or(u32::MAX);
    let mut has_pieces = false;
    let target = options.target;
    // The share of a thread is a function of its own, which takes no such parameters.
    printer.marks_sizes = target.shares_functions() && options.threads == 1;
    let mut marked_sizes = Vec::new();
    let passed = printer.arrays.clone();
    let mut bodies = Vec::new();
    let levels = kernel.levels.iter().map(|level| (Some(level.number), level.target, &level.body));
    for (number, level, body) in levels.chain([(None, target, &kernel.body)]) {
        (printer.helpers.target, printer.helpers.level, printer.declarations) =
            (level, number, parameters.clone());
        printer.arrays = passed.clone();
        if is_cut_into_pieces(body) {
            has_pieces = true;
            printer.line("uint32_t done = 0u;");
        }
        printer.block(body);
        bodies.push((number, take_sizes(&std::mem::take(&mut printer.text), &mut marked_sizes)));
    }
    let FunctionPrinter { new_symbols: sizes, defined, can_fail, inner_loops, .. } = printer;
    let defined: Vec<Symbol> = defined.unwrap_or_default();
    parameters.extend((0..sizes.len()).map(|n| format!("ptrdiff_t n{n}")));
    parameters.extend((0..defined.len()).map(|n| format!("ptrdiff_t *size{n}")));
    if has_pieces {
        parameters.push("int kernel".into());
    }
    let profile_hook = options.profile.then(|| format!("{}_profile", options.model_name));
    // A retrained model's nodes may have other names.
    let comment = origins_comment(kernel, !options.replaceable_weights);
    let text_hash = hashed(0, format!("{parameters:?} {bodies:?} {marked_sizes:?}").as_bytes());
    let function = String::new();
    let own_sizes = Vec::new();
    let call = Call {
        comment,
        function,
        arrays,
        sizes,
        defined,
        own_sizes,
        can_fail,
        profile_hook,
        number: 0,
        has_pieces,
        is_followed_by_hook: false,
        text_hash,
        probes: Vec::new(),
    };
    Draft { text: Text { parameters, bodies }, sizes: marked_sizes, call, inner_loops }
}

fn is_cut_into_pieces(body: &[Stmt]) -> bool {
    let mut found = false;
    Stmt::visit_all(body, &mut |stmt| found |= matches!(stmt, Stmt::Piece(_)));
    found
}

impl Text {
    fn filled_for(mut self, family: &Family) -> Text {
        let mut fillings = family.fillings();
        for (_, body) in &mut self.bodies {
            *body = filled(body, &mut fillings);
        }
        self.parameters.extend(family.declarations());
        self
    }

    fn functions(&self, name: &str, can_fail: bool, by_macros: bool) -> String {
        let (result, ending, call) =
            if can_fail { ("int", "    return 0;\n", "return ") } else { ("void", "", "") };
        let function = |suffix: &str, name: &str, parameters: Vec<String>, body: &str| {
            let head = declaration(&format!("KC_KERNEL{} {result}", suffix.to_uppercase()), name, parameters);
            format!("{head} {{\n    KC_HAS_EFFECT;\n{body}{ending}}}\n")
        };
        if let [(_, only)] = &self.bodies[..] {
            return function("", name, self.parameters.clone(), only);
        }
        if by_macros {
            return function("", name, self.parameters.clone(), &self.conditional_body());
        }
        let mut text = String::new();
        let mut choices = Vec::new();
        for (number, body) in &self.bodies {
            let own = format!("{name}{}", level_suffix(number.unwrap_or(1)));
            let parameters = used_in(body, self.parameters.clone());
            let arguments = Vec::from_iter(parameters.iter().map(|one| parameter_name(one))).join(", ");
            let test =
                number.map_or(String::new(), |number| format!("if (kc_includes(kc_level(), {number})) "));
            choices.push(format!("{test}{call}{own}({arguments});\n"));
            text += &function(&number.map(level_suffix).unwrap_or_default(), &own, parameters, body);
        }
        let head = declaration(&format!("KC_KERNEL {result}"), name, self.parameters.clone());
        format!("{text}{head} {{\n    {}}}\n", choices.join("    else "))
    }

    fn conditional_body(&self) -> String {
        let mut text = String::new();
        for (number, body) in &self.bodies {
            text += &match number {
                Some(lanes) if text.is_empty() => format!("#if KC_LANES >= {lanes}\n"),
                Some(lanes) => format!("#elif KC_LANES >= {lanes}\n"),
                None => "#else\n".into(),
            };
            let used = used_in(body, self.parameters.clone());
            for unused in self.parameters.iter().filter(|parameter| !used.contains(parameter)) {
                text += &format!("    (void){};\n", parameter_name(unused));
            }
            text += body;
        }
        text + "#endif\n"
    }
}

/// The lowest names a kernel that computes several nodes.
fn naming_rank(operator: &str) -> u8 {
    let views = [
        "reshape",
        "transpose",
        "squeeze",
        "unsqueeze",
        "flatten",
        "identity",
        "slice",
        "constant",
        "expand",
        "",
    ];
    let is_product = ["conv", "matmul", "gemm"].iter().any(|word| operator.contains(word));
    u8::from(!is_product) + u8::from(views.contains(&operator))
}

fn origins_comment(kernel: &Kernel, names_nodes: bool) -> String {
    let describe = |origin: &std::rc::Rc<kilnc_ir::Origin>| match origin.name.as_str() {
        name if name.is_empty() || !names_nodes => comment_text(&origin.operator),
        name => format!("{} \"{}\"", comment_text(&origin.operator), comment_text(name)),
    };
    let lines: Vec<String> = kernel.origins.iter().map(describe).collect();
    match lines.join(", ") {
        line if line.is_empty() && kernel.arrays().is_empty() => "/* Picks the rows of this step. */".into(),
        line if line.is_empty() => "/* Moves data between nodes. */".into(),
        line if line.len() < 100 => format!("/* {line} */"),
        _ => format!("/* {} */", lines.join(",\n * ")),
    }
}
