//! A tree of cases that are built side by side, each in a region of its own, and that ends as nested Ifs.

use super::context::Scope;
use super::{Context, Operand, either};
use crate::model::Node;
use crate::{Error, Result};
use kilnc_ir::Expr;
use kilnc_nn::sizes::{OpenRegion, Sizing};
use std::mem::{replace, take};

pub(super) struct Case {
    region: OpenRegion,
    pub scope: Scope,
    pub state: State,
}

pub(super) enum State {
    Live(Leaf),
    /// The model ends with this error's status here.
    Failed(Error),
    /// The first arm is that in which the test holds. The node is the one that asked.
    Forked(Expr, Box<([Case; 2], Node)>),
}

#[derive(Clone, Default)]
pub(super) struct Leaf {
    /// For a case that may be given up, the warning to give then.
    pub rare: Option<Error>,
    /// What it gives when the tree is closed.
    pub results: Vec<Operand>,
}

impl Case {
    pub fn new(state: State) -> Case {
        Case { region: OpenRegion::default(), scope: Scope::new(), state }
    }

    /// Builds on in each live case. Where `step` forks one, it goes on in the arms.
    pub fn extend(
        &mut self,
        cx: &mut Context,
        step: &mut dyn FnMut(&mut Context, &mut State) -> Result<()>,
    ) -> Result<()> {
        cx.scopes.push(take(&mut self.scope));
        let extended = cx.reopen(&mut self.region, |cx| {
            if matches!(self.state, State::Live(_)) {
                step(cx, &mut self.state)?;
            }
            let State::Forked(test, fork) = &mut self.state else { return Ok(()) };
            fork.0.iter_mut().zip([true, false]).try_for_each(|(arm, holds)| {
                cx.facts.push((test.clone(), holds));
                let extended = arm.extend(cx, step);
                cx.facts.pop();
                extended
            })
        });
        self.scope = cx.scopes.pop().expect("it was pushed above");
        extended
    }

    /// The live cases, in the order in which [`Case::extend`] visits them.
    pub fn live(&mut self) -> Vec<&mut State> {
        match &mut self.state {
            State::Forked(_, fork) => fork.0.iter_mut().flat_map(Case::live).collect(),
            State::Failed(_) => Vec::new(),
            live => vec![live],
        }
    }

    pub fn leaves(&mut self) -> Vec<&mut Leaf> {
        self.live().into_iter().filter_map(State::leaf).collect()
    }

    /// Adds the tree to the program, and joins the results of its leaves.
    pub fn close(self, cx: &mut Context) -> Result<Vec<Operand>> {
        cx.adopt(self.region);
        match self.state {
            State::Live(leaf) => Ok(leaf.results),
            State::Failed(error) => Err(error),
            State::Forked(test, fork) => {
                let mut arms = fork.0.map(Some);
                let outer = replace(&mut cx.current.node, fork.1);
                let results = either(cx, test, |cx, holds| {
                    arms[usize::from(!holds)].take().expect("each arm is built once").close(cx)
                });
                let node = replace(&mut cx.current.node, outer);
                results.map_err(|error| if error.places().is_empty() { node.blamed(error) } else { error })
            }
        }
    }
}

impl State {
    pub fn leaf(&mut self) -> Option<&mut Leaf> {
        if let State::Live(leaf) = self { Some(leaf) } else { None }
    }

    /// Gives up a case that is rare, and says whether it was.
    pub fn give_up(&mut self) -> bool {
        let warning = self.leaf().and_then(|leaf| leaf.rare.take());
        warning.map(|warning| *self = State::Failed(warning)).is_some()
    }
}
