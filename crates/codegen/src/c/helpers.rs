//! The small static functions and types at the top of the source. Only those in use are printed.

use crate::Target;
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Helpers {
    pub target: &'static Target,
    /// The number of the level that `target` is, while kernels are printed for one.
    pub level: Option<u8>,
    /// The position of each in `definitions`.
    positions: HashMap<String, usize>,
    inlined: HashSet<String>,
    definitions: Vec<Definition>,
    /// Whether the target's intrinsics, or `KC_INLINE`, are needed.
    pub uses_vectors: bool,
    pub uses_floats: bool,
    /// The number of each function that has no name of its own, by its parameters and body.
    numbers: HashMap<(Vec<String>, String), usize>,
    pub image_libraries: Vec<super::ImageLibrary>,
}

struct Definition {
    text: String,
    /// The lowest level that uses it; `None` is the target itself.
    level: Option<u8>,
}

impl Helpers {
    pub fn new(target: &'static Target, image_libraries: Vec<super::ImageLibrary>) -> Helpers {
        Helpers { target, image_libraries, ..Helpers::default() }
    }

    /// The C name of a helper. `define` gets that name, and may ask for the helpers that it needs in turn.
    pub fn get(&mut self, name: &str, define: impl FnOnce(&mut Helpers, &str) -> String) -> String {
        let name = format!("kc_{name}");
        if let Some(&position) = self.positions.get(&name) {
            let definition = &mut self.definitions[position];
            definition.level = definition.level.min(self.level);
        } else {
            let text = define(self, &name);
            self.positions.insert(name.clone(), self.definitions.len());
            self.definitions.push(Definition { text, level: self.level });
        }
        name
    }

    /// All definitions. Where macros choose the level, those of each are hidden from the builds below it.
    pub fn text(&self) -> String {
        if !self.target.chooses_by_macros() {
            return self.definitions.iter().map(|one| format!("{}\n", one.text)).collect();
        }
        // A helper uses only those of its own level, or of none.
        let mut text = self.text_of(None);
        for &(number, _) in self.target.levels.iter().rev() {
            let own = self.text_of(Some(number));
            if !own.is_empty() {
                text += &format!("\n#if KC_LANES >= {number}\n{own}#endif\n");
            }
        }
        text
    }

    pub fn text_of(&self, level: Option<u8>) -> String {
        self.definitions
            .iter()
            .filter(|one| one.level == level)
            .map(|one| format!("{}\n", one.text))
            .collect()
    }

    /// The name of something that each level has its own of.
    pub fn at_level(&self, name: &str) -> String {
        format!("{name}{}", self.level.map(level_suffix).unwrap_or_default())
    }

    /// `KC_INLINE` or `KC_KERNEL`, for the present level.
    pub fn qualifier(&self, name: &str) -> String {
        self.at_level(name).to_uppercase()
    }

    /// A function of no result, which is named `kind` and a number.
    pub fn numbered(&mut self, qualifiers: &str, kind: &str, parameters: Vec<String>, body: &str) -> String {
        let next = self.numbers.len();
        let number = *self.numbers.entry((parameters.clone(), body.into())).or_insert(next);
        self.get(&self.at_level(&format!("{kind}_{number}")), |helpers, name| {
            definition(&helpers.qualifier(qualifiers), "void", name, &parameters.join(", "), body)
        })
    }

    /// Notes a new kernel's call of an inner loop. One that several kernels call stays out of line, to save flash.
    pub fn note_caller(&mut self, inner_loop: &str) {
        if !self.inlined.insert(inner_loop.into()) {
            let definition = &mut self.definitions[self.positions[inner_loop]].text;
            *definition = definition.replacen("KC_INLINE", "KC_KERNEL", 1);
        }
    }

    /// A function of the C library that is often one instruction, by a name that `-fno-builtin` does not affect.
    pub fn builtin(&mut self, function: &str) -> String {
        self.get(function, |_, _| builtin_macro(function))
    }

    /// Whether the target gives the body of a helper on scalars.
    pub fn has_own_body(&self, helper: &str) -> bool {
        self.target.c.scalars.iter().any(|(name, _)| *name == helper)
    }

    /// A helper that needs no other. `body` holds its statements, one on a line.
    pub fn function(&mut self, name: &str, result: &str, parameters: &str, body: &str) -> String {
        let own = self.target.c.scalars.iter().find(|(other, _)| *other == name);
        let body = own.map_or(body, |(_, own)| own);
        self.get(&self.at_level(name), |_, name| definition("static inline", result, name, parameters, body))
    }
}

pub fn level_suffix(number: u8) -> String {
    format!("_v{number}")
}

pub fn definition(qualifiers: &str, result: &str, name: &str, parameters: &str, body: &str) -> String {
    let head = format!("{qualifiers} {result} {name}({parameters})");
    match body.contains('\n') {
        true => {
            format!("{head} {{\n{}}}", body.lines().map(|line| format!("    {line}\n")).collect::<String>())
        }
        false => format!("{head} {{ {body} }}"),
    }
}

/// Defines `kc_FUNCTION`. A builtin stays an instruction under `-fno-builtin` and `-ffreestanding`, and needs no
/// inlining under `_FORTIFY_SOURCE`.
pub fn builtin_macro(function: &str) -> String {
    format!(
        "#if defined(__GNUC__) || defined(__clang__)\n#define kc_{function} __builtin_{function}\n\
         #else\n#define kc_{function} {function}\n#endif"
    )
}
