//! A whole program as loop IR.

use super::Stmt;
use crate::memory::Place;
use crate::work::Work;
use crate::{NestReport, Target};
use kilnc_ir::{Index, Origin, Value};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

pub struct Module {
    pub entry: Vec<Stmt>,
    pub reset: Vec<Stmt>,
    pub kernels: Vec<Kernel>,
    /// The caller's buffers.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// The arrays that start the arena, and last from call to call.
    pub states: Vec<Value>,
    /// The other arrays of the arena.
    pub temporaries: Vec<Lifetime>,
    /// How many of those, from the first on, are the caller's buffers.
    pub buffers_in_arena: usize,
}

pub struct Kernel {
    pub body: Vec<Stmt>,
    /// The same for each level of the target that gains from a body of its own, the best first.
    pub levels: Vec<LevelBody>,
    pub nests: Vec<NestReport>,
    pub origins: Vec<Rc<Origin>>,
    /// The outputs of its node, and where it leaves them.
    pub results: Vec<(Value, Place)>,
    pub work: Work,
    /// How often it is called in one run, at typical sizes.
    pub nominal_calls: f64,
    /// The step of the entry point that calls it.
    pub step: usize,
}

pub struct LevelBody {
    pub number: u8,
    pub target: &'static Target,
    pub body: Vec<Stmt>,
}

/// The characters of a node's name that a kernel's name keeps. Its end tells it from its neighbours.
const LONGEST_NODE_NAME: usize = 48;

impl Kernel {
    /// The operator of its foremost node, and perhaps that node's name.
    pub fn name(&self, names_node: bool) -> String {
        let Some(main) = Origin::foremost(&self.origins) else { return "copy".into() };
        if !names_node {
            return main.operator.clone();
        }
        let skipped = main.name.chars().count().saturating_sub(LONGEST_NODE_NAME);
        let ending = String::from_iter(main.name.chars().skip(skipped));
        format!("{} {}{ending}", main.operator, if skipped > 0 { "..." } else { "" }).trim_end().into()
    }

    /// How it is scheduled, in a few words.
    pub fn description(&self) -> String {
        let distinct = BTreeSet::from_iter(self.nests.iter().map(|nest| nest.description.as_str()));
        Vec::from_iter(distinct).join(", ")
    }

    /// The arrays that it is passed, in order of first use, each with whether it is written.
    pub fn arrays(&self) -> Vec<(Value, bool)> {
        arrays_in([&self.body].into_iter().chain(self.levels.iter().map(|level| &level.body)))
    }
}

pub fn arrays_in<'a>(bodies: impl IntoIterator<Item = &'a Vec<Stmt>>) -> Vec<(Value, bool)> {
    let mut arrays = Vec::<(Value, bool)>::new();
    let mut own = Vec::new();
    let mut positions = HashMap::new();
    for body in bodies {
        Stmt::visit_all(body, &mut |stmt| {
            if let Stmt::StackArray(array) = stmt {
                own.push(array);
            }
            for (array, is_written) in stmt.arrays().into_iter().filter(|(array, _)| !own.contains(array)) {
                let next = arrays.len();
                match arrays.get_mut(*positions.entry(array).or_insert(next)) {
                    Some((_, written)) => *written |= is_written,
                    None => arrays.push((array.clone(), is_written)),
                }
            }
        });
    }
    arrays
}

/// An array, and the first and last step of the entry point at which it holds something.
#[derive(Clone)]
pub struct Lifetime {
    pub array: Value,
    pub first: usize,
    pub last: usize,
}

impl Lifetime {
    pub fn size_bytes(&self) -> Index {
        &self.array.shape()[0] * self.array.elem().bytes()
    }

    pub fn greatest_bytes(&self) -> u64 {
        self.size_bytes().greatest_value().max(0) as u64
    }
}
