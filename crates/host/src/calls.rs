//! A model with state as a run of calls: what its caller sees, and the same run on a reference that has no state.

use kilnc_ir::{Error, Result};
use kilnc_ir::{Program, State, StateKind, Tensor};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_nn::types::ValueInfo;
use kilnc_nn::types::{Dim, Type};
use kilnc_pipeline::Options;
use kilnc_pipeline::state::{Pair, Stream, expanded};
use std::collections::BTreeMap;

fn carried(model: &Interface, options: &Options) -> Vec<Pair> {
    expanded(&options.state.carried, &Vec::from_iter(model.inputs.iter().map(|input| input.name.clone())))
}

fn declared_dims<'a>(values: &'a [ValueInfo], name: &str) -> &'a [Dim] {
    let declared = values.iter().find(|value| value.name == name).and_then(|value| value.declared.as_ref());
    declared.and_then(|declared| declared.innermost().1).unwrap_or_default()
}

/// The model, with the names that `--separate-dim` gives to axes.
fn with_separate_names(model: &Interface, options: &Options) -> Interface {
    let mut model = model.clone();
    for input in &mut model.inputs {
        let Some(Type::Tensor { shape: Some(dims), .. }) = &mut input.declared else { continue };
        for (axis, dim) in dims.iter_mut().enumerate() {
            let place = format!("{}:{axis}", input.name);
            if options.front.separate_dims.contains(&place) {
                *dim = Dim::Named(place);
            }
        }
    }
    model
}

/// The model with only the inputs and outputs that are parameters, as the caller passes them.
pub fn as_called(model: &Interface, options: &Options) -> Interface {
    let pairs = carried(model, options);
    let mut called = with_separate_names(model, options);
    let is_fixed = |name: &String| options.front.input_values.contains_key(name);
    called.inputs.retain(|input| !is_fixed(&input.name) && pairs.iter().all(|pair| pair.0 != input.name));
    called.outputs.retain(|output| pairs.iter().all(|pair| pair.1 != output.name));
    let has_stored_size = |dimension: &str| model.stored_sizes.iter().any(|(name, _)| name == dimension);
    for input in &mut called.inputs {
        input.open_axes(|dimension| has_stored_size(dimension) && options.front.gives_size_of(dimension));
        for stream in options.state.streams.iter().filter(|stream| stream.input == input.name) {
            if let Some(Type::Tensor { shape: Some(dims), .. }) = &mut input.declared
                && let Some(dim) = dims.get_mut(stream.axis)
            {
                *dim = Dim::Fixed(stream.hop as i64);
            }
        }
    }
    called
}

/// Sizes of named dimensions that suit the call of this number, where a state grows. Each call adds one position, or
/// as many as a dimension is pinned to that the state does not have.
pub fn sizes_of_call(model: &Interface, options: &Options, call: usize) -> BTreeMap<String, usize> {
    sizes_beside_state(model, options, &BTreeMap::new(), |step| call * step)
}

/// The same for the dimensions that are not `known`. `grown` gives the state's length from what one call adds.
pub fn sizes_beside_state(
    model: &Interface,
    options: &Options,
    known: &BTreeMap<String, usize>,
    grown: impl Fn(usize) -> usize,
) -> BTreeMap<String, usize> {
    let model = &with_separate_names(model, options);
    let pinned = |name: &str| crate::fit::pinned_size(model, options, name).map(|size| size as usize);
    let name = |dim: &Dim| if let Dim::Named(name) = dim { Some(name.clone()) } else { None };
    let mut of_states = Vec::new();
    // For each length, how many calls it is ahead of the state: 0 or 1.
    let mut lengths = BTreeMap::new();
    for (input, output) in carried(model, options) {
        let after = declared_dims(&model.outputs, &output);
        for (axis, dim) in declared_dims(&model.inputs, &input).iter().enumerate() {
            let Some(before) = name(dim) else { continue };
            if pinned(&before).is_none() && !known.contains_key(&before) {
                lengths.extend(after.get(axis).and_then(name).map(|after| (after, 1)));
                lengths.insert(before.clone(), 0);
            }
            of_states.push(before);
        }
    }
    if lengths.is_empty() {
        return lengths;
    }
    let all =
        model.inputs.iter().flat_map(|input| declared_dims(&model.inputs, &input.name)).filter_map(name);
    let others =
        all.filter(|dim| !of_states.contains(dim) && !lengths.contains_key(dim) && !known.contains_key(dim));
    let others = BTreeMap::from_iter(others.map(|dim| (dim.clone(), pinned(&dim).unwrap_or(1))));
    let step = others.values().copied().max().unwrap_or(1);
    lengths.into_iter().map(|(dim, ahead)| (dim, grown(step) + ahead * step)).chain(others).collect()
}

/// Enough calls to replace each window whole and to go round its rings, or to show that a state is carried.
pub fn usual_count(model: &Interface, options: &Options) -> usize {
    const CARRIED: usize = 8;
    const MOST: usize = 512;
    let hops = |Stream { input, axis, hop }: &Stream| {
        let pinned = crate::fit::pinned_size(model, options, &format!("{input}:{axis}"));
        let window = match declared_dims(&model.inputs, input).get(*axis) {
            Some(Dim::Fixed(extent)) => pinned.or(Some(*extent as u64)),
            Some(Dim::Named(name)) => crate::fit::pinned_size(model, options, name),
            _ => pinned,
        };
        (window.unwrap_or(0) as usize).div_ceil(*hop.max(&1)) + 2
    };
    // A call fits if the state does after it, which is before the next.
    let fits = |call: &usize| {
        let is_within = |(dim, size): (String, usize)| {
            crate::fit::given_size(model, options, &dim).is_none_or(|most| size as u64 <= most)
        };
        sizes_of_call(model, options, call + 1).into_iter().all(is_within)
    };
    let least = if options.state.carried.is_empty() && !model.has_variables { 1 } else { CARRIED };
    (0..options.state.streams.iter().map(hops).fold(least, usize::max).min(MOST))
        .take_while(fits)
        .count()
        .max(1)
}

pub fn has_state(model: &Interface, options: &Options) -> bool {
    model.has_variables || !options.state.carried.is_empty() || !options.state.streams.is_empty()
}

/// The calls in the values of some files. One holds several if it has one more axis, in front, or if it is streamed
/// and has several hops. Any other is passed to each call.
pub fn split(called: &Interface, options: &Options, inputs: Vec<Data>) -> Result<Vec<Vec<Data>>> {
    let parts = |(input, data): (&ValueInfo, &Data)| {
        let (Data::Tensor(tensor), Some(Type::Tensor { shape: Some(dims), .. })) = (data, &input.declared)
        else {
            return None;
        };
        let shape = tensor.shape();
        let slices = |axis: usize, size: usize| {
            (0..shape[axis] / size)
                .map(move |n| tensor.taken(axis, &Vec::from_iter(n * size..(n + 1) * size)))
        };
        if shape.len() == dims.len() + 1 {
            return slices(0, 1).map(|slice| slice.reshaped(shape[1..].to_vec())).collect();
        }
        let Stream { axis, hop, .. } =
            options.state.streams.iter().find(|stream| stream.input == input.name)?;
        (*hop > 0 && shape.get(*axis)? % hop == 0).then(|| Vec::from_iter(slices(*axis, *hop)))
    };
    let has_state = has_state(called, options);
    let several = |input| parts(input).filter(|parts: &Vec<Tensor>| has_state && !parts.is_empty());
    let parts: Vec<Option<Vec<Tensor>>> = called.inputs.iter().zip(&inputs).map(several).collect();
    let count = parts.iter().flatten().map(Vec::len).max().unwrap_or(1);
    for (input, own) in
        called.inputs.iter().zip(&parts).filter_map(|(input, own)| Some((&input.name, own.as_ref()?.len())))
    {
        if own != count {
            return Err(Error::new(format!("the input '{input}' holds {own} calls, and another {count}"))
                .remedy("give each as many"));
        }
    }
    let call = |n: usize| {
        parts
            .iter()
            .zip(&inputs)
            .map(|(parts, data)| parts.as_ref().map_or(data.clone(), |parts| Data::Tensor(parts[n].clone())))
            .collect()
    };
    Ok((0..count).map(call).collect())
}

/// One output of several calls, along a new first axis if they agree in shape.
pub fn stacked(mut results: Vec<Data>) -> Data {
    let stack = || {
        let Data::Tensor(first) = results.first()? else { return None };
        let bytes = |data: &Data| match data {
            Data::Tensor(tensor) if tensor.shape() == first.shape() => Some(tensor.bytes().to_vec()),
            _ => None,
        };
        let bytes = results.iter().map(bytes).collect::<Option<Vec<_>>>()?.concat();
        Tensor::from_bytes(first.elem(), [&[results.len()], first.shape()].concat(), bytes).map(Data::Tensor)
    };
    if results.len() == 1 { results.remove(0) } else { stack().unwrap_or(Data::Sequence(results)) }
}

/// Cuts the outputs of the model as it was exported down to what `--last` leaves of them.
pub fn keep_last_positions(program: &Program, options: &Options, outputs: &mut [Data]) {
    for (name, axis) in &options.state.last {
        let position = program.outputs.iter().position(|port| port.name == *name);
        if let Some(Data::Tensor(tensor)) = position.and_then(|position| outputs.get_mut(position))
            && let Some(&extent @ 1..) = tensor.shape().get(*axis)
        {
            *tensor = tensor.taken(*axis, &[extent - 1]);
        }
    }
}

/// Keeps the state for the model as it was exported.
pub struct Carrier<'a> {
    model: &'a Interface,
    lowered: &'a Program,
    /// What the model's inputs hold, apart from the parameters.
    values: BTreeMap<String, Data>,
}

impl<'a> Carrier<'a> {
    pub fn new(model: &'a Interface, lowered: &'a Program, options: &Options) -> Result<Carrier<'a>> {
        let mut values = BTreeMap::new();
        for input in &model.inputs {
            values.extend(
                kilnc_nn::fixed_input(input, &options.front)?
                    .map(|value| (input.name.clone(), Data::Tensor(value))),
            );
        }
        for state in &lowered.states {
            let initial = match state.kind {
                StateKind::Carried { growing_axis: Some(axis), .. } => {
                    state.initial_tensor().taken(axis, &[])
                }
                StateKind::Carried { .. } | StateKind::Window { .. } => state.initial_tensor(),
                _ => continue,
            };
            values.insert(state.name.clone(), Data::Tensor(initial));
        }
        Ok(Carrier { model, lowered, values })
    }

    /// Fills the states with zeros as [`crate::lengths::assumed`] has them.
    pub fn assume_grown(&mut self, grown: usize) {
        for state in &self.lowered.states {
            let StateKind::Carried { output, growing_axis: Some(axis) } = &state.kind else { continue };
            let mut tensor = state.initial_tensor();
            if self.model.outputs.iter().any(|own| own.name == *output) {
                tensor = tensor.taken(*axis, &Vec::from_iter(0..grown.min(tensor.shape()[*axis])));
            }
            self.values.insert(state.name.clone(), Data::Tensor(tensor));
        }
    }

    fn carried_names(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        let is_carried = |state: &&State| matches!(state.kind, StateKind::Carried { .. });
        self.lowered.states.iter().filter(is_carried).map(|state| &state.name)
    }

    /// Goes on from the states that other entries have left.
    pub fn take_up(&mut self, kept: &BTreeMap<String, Data>) {
        for name in self.carried_names() {
            self.values.extend(kept.get(name).map(|value| (name.clone(), value.clone())));
        }
    }

    pub fn hand_on(&self, kept: &mut BTreeMap<String, Data>) {
        kept.extend(self.carried_names().map(|name| (name.clone(), self.values[name].clone())));
    }

    pub fn has_state(&self) -> bool {
        !self.lowered.states.is_empty()
    }

    /// All the model's inputs for the next call, whose parameters must fit the program's.
    pub fn inputs(&mut self, parameters: &[Data]) -> Vec<Data> {
        for (port, data) in self.lowered.inputs.iter().zip(parameters) {
            let window = self.lowered.states.iter().find_map(|state| match state.kind {
                StateKind::Window { axis, .. } if state.name == port.name => Some(axis),
                _ => None,
            });
            let value = match (window, self.values.get(&port.name), data) {
                (Some(axis), Some(Data::Tensor(old)), Data::Tensor(new)) => {
                    Data::Tensor(slid(old, new, axis))
                }
                _ => data.clone(),
            };
            self.values.insert(port.name.clone(), value);
        }
        self.model.inputs.iter().map(|input| self.values[&input.name].clone()).collect()
    }

    /// Keeps the state among all the model's outputs, and gives the others.
    pub fn outputs(&mut self, all: Vec<Data>) -> Vec<Data> {
        let mut others = Vec::new();
        for (info, data) in self.model.outputs.iter().zip(all) {
            let takes_it =
                |kind: &StateKind| matches!(kind, StateKind::Carried { output, .. } if *output == info.name);
            match self.lowered.states.iter().find(|state| takes_it(&state.kind)) {
                Some(state) if keeps_state(state, &data) => {}
                Some(state) => drop(self.values.insert(state.name.clone(), data)),
                None => others.push(data),
            }
        }
        others
    }
}

/// Whether the output is empty along an axis on which the state cannot be.
fn keeps_state(state: &State, output: &Data) -> bool {
    let Data::Tensor(output) = output else { return false };
    let StateKind::Carried { growing_axis, .. } = state.kind else { return false };
    let mut extents = output.shape().iter().zip(state.before.shape()).enumerate();
    extents.any(|(axis, (&given, kept))| given == 0 && !kept.is(0) && growing_axis != Some(axis))
}

/// The window without its oldest positions, and with the new ones.
fn slid(window: &Tensor, new: &Tensor, axis: usize) -> Tensor {
    let run =
        |tensor: &Tensor| (tensor.shape()[axis..].iter().product::<usize>() * tensor.elem().bytes()).max(1);
    let runs = window.bytes().chunks(run(window)).zip(new.bytes().chunks(run(new)));
    let bytes: Vec<u8> = runs.flat_map(|(old, new)| old[new.len()..].iter().chain(new)).copied().collect();
    Tensor::from_bytes(window.elem(), window.shape().to_vec(), bytes).expect("as many positions come as go")
}
