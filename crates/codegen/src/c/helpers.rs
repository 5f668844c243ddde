//! The small static functions and types at the top of the source. Only those in use are printed.

use crate::Target;
use std::collections::{HashMap, HashSet};

pub struct Helpers {
    pub target: Target,
    /// Whether vector helpers avoid the target's intrinsics.
    pub is_generic: bool,
    names: HashSet<String>,
    pub definitions: Vec<String>,
    pub uses_vectors: bool,
    pub uses_floats: bool,
    /// The number of each function that holds one thread's share of a kernel, by its parameters and body.
    shares: HashMap<(Vec<String>, String), usize>,
    pub image_libraries: Vec<super::ImageLibrary>,
}

impl Helpers {
    pub fn new(target: Target, is_generic: bool) -> Helpers {
        Helpers {
            target,
            is_generic,
            names: HashSet::new(),
            definitions: Vec::new(),
            uses_vectors: false,
            uses_floats: false,
            shares: HashMap::new(),
            image_libraries: Vec::new(),
        }
    }

    /// The C name of a helper. `define` gets that name, and may ask for the helpers that it needs in turn.
    pub fn get(&mut self, name: &str, define: impl FnOnce(&mut Helpers, &str) -> String) -> String {
        let name = format!("kc_{name}");
        if self.names.insert(name.clone()) {
            let definition = define(self, &name);
            self.definitions.push(definition);
        }
        name
    }

    pub fn share_of_thread(&mut self, parameters: Vec<String>, body: &str) -> String {
        let next = self.shares.len();
        let number = *self.shares.entry((parameters.clone(), body.into())).or_insert(next);
        self.get(&format!("share_{number}"), |_, name| {
            let head = super::signature::declaration("KC_KERNEL void", name, parameters);
            format!("{head} {{\n    KC_HAS_EFFECT;\n{body}}}\n")
        })
    }

    /// A helper that needs no other. `body` holds its statements, one on a line.
    pub fn function(&mut self, name: &str, result: &str, parameters: &str, body: &str) -> String {
        self.get(name, |_, name| definition("static inline", result, name, parameters, body))
    }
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
