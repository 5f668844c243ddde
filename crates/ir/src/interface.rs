//! A whole program and its interface.
//!
//! Only plain tensors exist inside the IR. A port says what the model's input or output means, and lists the
//! buffers that carry it; each buffer is one pointer parameter of the C function, in order.

use crate::{Elem, Index, Node, State, Symbol, Value};

#[derive(Clone, Default)]
pub struct Program {
    /// The open dimensions of the inputs, in the order of the C parameters.
    pub dims: Vec<Symbol>,
    pub inputs: Vec<Port>,
    /// Their buffers may be any values: also inputs, constants, or one value twice.
    pub outputs: Vec<Port>,
    /// The positions of the input buffers and output buffers that the caller may pass as one.
    pub shared_buffers: Vec<(usize, usize)>,
    pub states: Vec<State>,
    pub nodes: Vec<Node>,
}

#[derive(Clone)]
pub struct Port {
    /// The model's own text.
    pub name: String,
    pub elem: PortElem,
    /// The logical shape of the tensor; for a sequence, the capacity of one element.
    pub shape: Vec<Index>,
    pub buffers: Vec<Buffer>,
    pub quantization: Option<Quantization>,
    /// For a map, or a sequence of them, that is passed as a plain tensor: the key of each column.
    pub labels: Option<Labels>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortElem {
    Number(Elem),
    String,
}

#[derive(Clone)]
pub struct Buffer {
    pub role: Role,
    /// The caller provides room for the capacity of this value's element count.
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The elements, dense and row-major. Types narrower than a byte are packed as ONNX packs them, into a `U8`
    /// vector. Strings are `U8` with one more axis, the capacity in bytes. A sequence has a first axis of its
    /// capacity, and each element lies dense at the start of its slot.
    Data,
    /// `I32`: the bytes of each string, laid out as the elements are.
    Lengths,
    /// `I64`: the shape of an output that depends on data (`[rank]`), or of each element of a sequence
    /// (`[capacity, rank]`).
    Shape,
    /// One `I64`: the length of a sequence.
    Count,
    /// One `Bool`: whether an optional holds a value.
    Present,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    pub scale: f32,
    pub zero_point: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Labels {
    Ints(Vec<i64>),
    Strings(Vec<Vec<u8>>),
}

impl Labels {
    pub fn count(&self) -> usize {
        match self {
            Labels::Ints(keys) => keys.len(),
            Labels::Strings(keys) => keys.len(),
        }
    }
}

impl Port {
    /// A port that is one ordinary tensor.
    pub fn tensor(name: &str, value: Value) -> Port {
        Port {
            name: name.to_owned(),
            elem: PortElem::Number(value.elem()),
            shape: value.shape().to_vec(),
            buffers: vec![Buffer { role: Role::Data, value }],
            quantization: None,
            labels: None,
        }
    }

    pub fn buffer(&self, role: Role) -> Option<&Value> {
        self.buffers.iter().find(|buffer| buffer.role == role).map(|buffer| &buffer.value)
    }

    pub fn buffers_of(ports: &[Port]) -> Vec<Value> {
        ports.iter().flat_map(|port| &port.buffers).map(|buffer| buffer.value.clone()).collect()
    }

    pub fn is_sequence(&self) -> bool {
        self.buffer(Role::Count).is_some()
    }

    pub fn is_optional(&self) -> bool {
        self.buffer(Role::Present).is_some()
    }
}

impl Program {
    /// The inputs' buffers, then the states that a call finds.
    pub fn input_values(&self) -> Vec<Value> {
        let states = self.states.iter().map(|state| state.before.clone());
        Port::buffers_of(&self.inputs).into_iter().chain(states).collect()
    }

    /// The outputs' buffers, then the states that a call leaves.
    pub fn output_values(&self) -> Vec<Value> {
        let states = self.states.iter().map(|state| state.after.clone());
        Port::buffers_of(&self.outputs).into_iter().chain(states).collect()
    }

    /// Replaces [`Program::output_values`].
    pub fn set_output_values(&mut self, values: Vec<Value>) {
        let buffers =
            self.outputs.iter_mut().flat_map(|port| &mut port.buffers).map(|buffer| &mut buffer.value);
        for (old, new) in buffers.chain(self.states.iter_mut().map(|state| &mut state.after)).zip(values) {
            *old = new;
        }
    }
}
