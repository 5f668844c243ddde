//! Ranks that depend on the inputs, as where PyTorch writes an If for `squeeze` on an open dimension. No tensor can
//! hold both results, so the node asks a question, and what follows is lowered once for each answer. The cases meet
//! again as soon as their values agree.

use super::agenda::Agenda;
use super::cases::{Case, Leaf, State};
use super::{Context, Operand, StorageType, condition};
use crate::model::{Graph, Node};
use crate::types::Type;
use crate::{Error, Result, limits};
use kilnc_ir::{Elem, Expr, Index, Reason, Status, Symbol, Tensor, Value};

/// Up to this many cases stay apart while their shapes differ, which keeps those known. More meet by rank.
const FEW_CASES: usize = 8;

/// Beyond this many cases the rare ones are given up.
const RARE_CASES: usize = 16;

/// An integer tensor of up to this many elements may be a shape or a list of axes.
const LIST_LENGTH: usize = 2 * limits::RANK;

pub(super) struct Question {
    test: Expr,
    /// If the case that the test fails may be given up, the warning to give then.
    rare: Option<Error>,
}

/// Older than every tensor and size that a node makes.
#[derive(Clone)]
pub(super) struct Start(Value, Symbol);

impl Default for Start {
    fn default() -> Start {
        Start(Value::new(Elem::Bool, &[]), Symbol::open("", 0, None))
    }
}

impl Start {
    fn sees(&self, test: &Expr) -> bool {
        let is_older = |value: &Value| *value < self.0 || value.data().is_some();
        test.all().iter().filter_map(Expr::as_load).all(|(value, _)| is_older(value))
            && test.all().iter().flat_map(Expr::own_symbols).all(|symbol| symbol < self.1)
    }
}

impl Context<'_> {
    /// The value of a condition in the case that is being lowered.
    pub fn known(&self, test: &Expr) -> Option<bool> {
        let resolved = self.sizes.resolved_condition(test);
        let fact = self.facts.iter().find(|(known, _)| known == test || *known == resolved);
        let fact = fact.map(|(_, holds)| *holds);
        fact.or(test.as_const().map(|value| value.is_true()))
    }

    /// Has the node lowered again for each value of the test, if the error is that its ranks vary.
    pub fn splitting_on(&mut self, test: Expr, error: Error) -> Error {
        if error.reason() == Some(Reason::VaryingRank)
            && (error.places().is_empty() || self.question.is_none())
        {
            self.question = Some(Question { test, rare: None });
        }
        error
    }

    /// Whether a condition holds that a rank depends on, and that nearly always does. The other case is compiled too
    /// if it can be, and else gets the warning and a status. Pass an error on.
    pub fn usually(&mut self, test: Expr, warning: Error) -> Result<bool> {
        if let Some(holds) = self.known(&test) {
            return Ok(holds);
        } else if self.current.start.sees(&test) {
            self.question =
                Some(Question { test, rare: Some(warning.clone().always(Status::ShapeMismatch)) });
            return Err(warning.because(Reason::VaryingRank));
        }
        self.warn(warning);
        self.require(test, Status::ShapeMismatch)?;
        Ok(true)
    }

    /// When the current node fails: only a test that can be evaluated before it is of use further out.
    pub(super) fn keep_visible_question(&mut self) {
        let Some(mut question) = self.question.take() else { return };
        if !self.current.start.sees(&question.test) {
            // A subgraph may have computed the test from tensors that the node was given.
            question.test = self.sizes.resolved_condition(&question.test);
        }
        if self.current.start.sees(&question.test) && self.known(&question.test).is_none() {
            self.question = Some(question);
        }
    }

    pub(super) fn question_in(&mut self, error: &Error) -> Option<Question> {
        let question = self.question.take();
        if error.reason() == Some(Reason::VaryingRank) { question } else { None }
    }

    /// Lowers `nodes`, the last ones of the graph, of which the first has asked the question.
    pub(super) fn split(&mut self, graph: &Graph, nodes: &[Node], question: Question) -> Result<()> {
        let mut agenda = Agenda::new(graph, nodes);
        let mut tree = None;
        let mut asked = Some(question);
        while let Some((node, is_varying)) = agenda.pop() {
            // A case may know an If's condition.
            if asked.is_none() && !is_varying && (tree.is_none() || node.op_type != "If") {
                let Err(error) = self.lower_node(node) else { continue };
                asked = Some(self.question_in(&error).ok_or(error)?);
            }
            let mut root = match (tree.take(), asked.take()) {
                (Some(root), _) => root,
                (None, question) => {
                    Case::new(forked(&Leaf::default(), question.expect("a node asked"), node, 1))
                }
            };
            self.lower_in_cases(&mut root, node)?;
            agenda.vary(node);
            tree = self.regroup(root, &agenda.varying(), node)?;
            if tree.is_none() {
                agenda.join();
            }
        }
        tree.map_or(Ok(()), |root| self.join_outputs(root, graph, &agenda.varying()))
    }

    fn lower_in_cases(&mut self, root: &mut Case, node: &Node) -> Result<()> {
        let mut count = root.live().len();
        root.extend(self, &mut |cx, state| {
            let Err(error) = cx.lower_node(node) else { return Ok(()) };
            match (cx.question_in(&error), state.leaf()) {
                (Some(_), _) if count >= limits::RANK_CASES => {
                    let cause =
                        format!("the ranks of the values combine in over {} ways", limits::RANK_CASES);
                    return Err(node.blamed(Error::new(cause).because(Reason::VaryingRank)));
                }
                (Some(question), Some(leaf)) => {
                    *state = forked(leaf, question, node, count);
                    count += 1;
                }
                _ => fail(state, error)?,
            }
            Ok(())
        })
    }

    /// Joins the cases that agree on the values of these names. Gives the tree that is left, if any.
    fn regroup(&mut self, mut root: Case, names: &[&String], node: &Node) -> Result<Option<Case>> {
        self.collect(&mut root, names)?;
        if root.live().len() > RARE_CASES {
            for state in root.live() {
                state.give_up();
            }
        }
        let groups = self.group(&root.leaves());
        if groups.examples.len() <= 1 {
            self.join(root, names)?;
            return Ok(None);
        }
        if !is_worth_merging(&root.leaves(), &groups) {
            return Ok(Some(root));
        }
        self.give_values_by_group(&mut root, &groups)?;
        let joined = root.close(self)?;
        let group = joined[0].tensor()?.at(&[]);
        Ok(case_for_each_group(&group, &joined[1..], names, node))
    }

    fn group(&self, cases: &[&mut Leaf]) -> Groups {
        let agree = |a: &Operand, b: &Operand| {
            if cases.len() > FEW_CASES { have_one_rank(a, b) } else { self.join_loses_nothing(a, b) }
        };
        let mut groups = Groups { examples: Vec::new(), of_case: Vec::new() };
        for case in cases {
            let suits = |example: &Vec<Operand>| example.iter().zip(&case.results).all(|(a, b)| agree(a, b));
            match groups.examples.iter().position(suits) {
                Some(group) => groups.of_case.push(group),
                None => {
                    groups.of_case.push(groups.examples.len());
                    groups.examples.push(case.results.clone());
                }
            }
        }
        groups
    }

    /// Makes the results of all cases alike, so that the tree can be closed. Each case gives the number of its group,
    /// and then a run of values for every group: its own for that group, and blanks for the others.
    fn give_values_by_group(&mut self, root: &mut Case, groups: &Groups) -> Result<()> {
        let mut group_of_case = groups.of_case.iter();
        root.extend(self, &mut |cx, state| {
            let leaf = state.leaf().expect("the case is live");
            let own_group = *group_of_case.next().expect("every live case has a group");
            let mut results = vec![Value::constant(Tensor::scalar(own_group as i64)).into()];
            for (group, example) in groups.examples.iter().enumerate() {
                if group == own_group {
                    results.extend(leaf.results.iter().cloned());
                    continue;
                }
                for operand in example {
                    results.push(cx.blank_like(operand)?);
                }
            }
            leaf.results = results;
            Ok(())
        })
    }

    fn blank_like(&mut self, like: &Operand) -> Result<Operand> {
        let visible = |extent: &Index| if extent.is_known_at_entry() { extent.clone() } else { 0.into() };
        let shape: Vec<Index> = like.shape()?.iter().map(visible).collect();
        Ok(self.blank(&StorageType::empty(like.data_type()), &shape))
    }

    /// Later nodes may need the elements of a constant or of a list.
    fn join_loses_nothing(&self, a: &Operand, b: &Operand) -> bool {
        let is_data = |x: &Operand| x.tensor().is_ok_and(|value| !self.is_constant(value)) && !is_list(x);
        is_data(a) && is_data(b) && a.shape().ok() == b.shape().ok()
    }

    fn collect(&mut self, root: &mut Case, names: &[&String]) -> Result<()> {
        root.extend(self, &mut |cx, state| {
            let results = names.iter().map(|name| cx.named(name)).collect::<Result<_>>()?;
            state.leaf().expect("the case is live").results = results;
            Ok(())
        })
    }

    fn join(&mut self, root: Case, names: &[&String]) -> Result<()> {
        let test = if let State::Forked(test, _) = &root.state { test.clone() } else { true.into() };
        let results = root.close(self).map_err(|error| self.splitting_on(test, error))?;
        let scope = self.scopes.last_mut().expect("a node is in a graph");
        scope.extend(names.iter().map(|&name| name.clone()).zip(results));
        Ok(())
    }

    /// At the end of the graph, where `names` are outputs.
    fn join_outputs(&mut self, mut root: Case, graph: &Graph, names: &[&String]) -> Result<()> {
        self.collect(&mut root, names)?;
        if let Some(position) = self.loop_condition_among(graph, names) {
            root.extend(self, &mut |cx, state| {
                let result = &mut state.leaf().expect("the case is live").results[position];
                let holds = condition(cx, result)?;
                *result = cx.compute(Elem::Bool, &[], |_| holds).into();
                Ok(())
            })?;
        }
        root.extend(self, &mut |cx, state| {
            cx.check_declared_ranks(graph, names).or_else(|error| fail(state, error))
        })?;
        let ranks = |leaf: &Leaf| Vec::from_iter(leaf.results.iter().map(|x| x.shape().map(<[_]>::len).ok()));
        let usual = root.leaves().into_iter().min_by_key(|leaf| leaf.rare.is_some()).map(|leaf| ranks(leaf));
        for state in root.live() {
            if state.leaf().map(|leaf| ranks(leaf)) != usual {
                state.give_up();
            }
        }
        self.join(root, names)
    }

    /// Nothing sees the shape of a loop's condition, so its cases need not agree in rank.
    fn loop_condition_among(&self, graph: &Graph, names: &[&String]) -> Option<usize> {
        let (first, others) = graph.outputs.split_first()?;
        let is_loop_body = self.node().op_type == "Loop" && self.current.schema.is_some();
        if !is_loop_body || others.iter().any(|output| output.name == first.name) {
            return None;
        }
        names.iter().position(|name| **name == first.name)
    }

    /// The model's outputs must have the rank that it declares, but exporters also declare a scalar where they know
    /// no rank.
    fn check_declared_ranks(&self, graph: &Graph, names: &[&String]) -> Result<()> {
        for output in
            graph.outputs.iter().filter(|output| self.is_in_main_graph() && names.contains(&&output.name))
        {
            let result = self.named(&output.name)?;
            if let Some(declared @ Type::Tensor { shape: Some(shape), .. }) = &output.declared
                && !shape.is_empty()
                && result.shape().is_ok_and(|own| own.len() != shape.len())
            {
                let cause =
                    format!("output '{}' is declared as {declared}, and would be {result}", output.name);
                return Err(Error::new(cause)
                    .remedy("correct the declared shape")
                    .always(Status::ShapeMismatch));
            }
        }
        Ok(())
    }
}

/// `count` cases are alive.
fn forked(leaf: &Leaf, Question { test, rare }: Question, node: &Node, count: usize) -> State {
    let is_spared = rare.is_some() && count >= RARE_CASES;
    let mut other = State::Live(Leaf { rare: rare.or(leaf.rare.clone()), results: Vec::new() });
    if is_spared {
        other.give_up();
    }
    State::Forked(test, Box::new(([Case::new(State::Live(leaf.clone())), Case::new(other)], node.clone())))
}

/// Ends a case with a status, if the case is rare or the node would fail in any runtime. Any other error refuses the
/// model.
fn fail(state: &mut State, error: Error) -> Result<()> {
    if state.give_up() {
        return Ok(());
    }
    if error.fault().is_none() {
        return Err(error);
    }
    *state = State::Failed(error);
    Ok(())
}

/// Cases whose values agree, so that they can become one.
struct Groups {
    /// The values of each group's first case.
    examples: Vec<Vec<Operand>>,
    /// The group of each live case.
    of_case: Vec<usize>,
}

/// Merging copies the values and forgets their shapes, so it must at least halve a large number of cases.
fn is_worth_merging(cases: &[&mut Leaf], groups: &Groups) -> bool {
    if cases.len() <= FEW_CASES || 2 * groups.examples.len() > cases.len() {
        return false;
    }
    // A rare case must stay one of its own, so that it can still be given up.
    if cases.iter().any(|case| case.rare.is_some()) {
        return false;
    }
    // Only a tensor has a blank.
    cases.iter().flat_map(|case| &case.results).all(|operand| operand.shape().is_ok())
}

/// One case for each group, in a chain of tests on `group`. Each gets its own run of the values, under these names.
fn case_for_each_group(group: &Expr, values: &[Operand], names: &[&String], node: &Node) -> Option<Case> {
    let mut chain = None;
    for (number, own) in values.chunks(names.len()).enumerate().rev() {
        let mut case = Case::new(State::Live(Leaf::default()));
        case.scope.extend(names.iter().map(|&name| name.clone()).zip(own.iter().cloned()));
        chain = Some(match chain {
            None => case,
            Some(later) => {
                let fork = Box::new(([case, later], node.clone()));
                Case::new(State::Forked(group.equals(number as i64), fork))
            }
        });
    }
    chain
}

fn is_list(operand: &Operand) -> bool {
    let is_short = |value: &Value| value.count().as_usize().is_some_and(|count| count <= LIST_LENGTH);
    operand.tensor().is_ok_and(|value| value.elem().is_int() && value.rank() <= 1 && is_short(value))
}

fn have_one_rank(a: &Operand, b: &Operand) -> bool {
    match (a.shape(), b.shape()) {
        (Ok(first), Ok(second)) if is_list(a) && is_list(b) => first == second,
        (first, second) => first.map(<[_]>::len).ok() == second.map(<[_]>::len).ok(),
    }
}
