//! Random changes to the structure of a model. The ONNX fuzz target uses them too.

use fastrand::Rng;
use kilnc_ir::Tensor;
use kilnc_onnx::data::tensor_proto;
use kilnc_onnx::proto::{AttributeProto, DimensionProto, GraphProto, ModelProto};
use kilnc_onnx::types::DataType;
use std::collections::BTreeMap;

pub const SMALL: [i64; 12] = [0, 0, 1, 1, 1, 2, 2, 3, 5, -1, -2, -4];
pub const HUGE: [i64; 6] = [i64::MAX, i64::MIN, 1 << 62, 1 << 32, (1 << 31) - 1, -(1 << 31)];

pub struct Mutator<'a> {
    pub random: Rng,
    /// Attributes seen on each operator.
    pub attributes: &'a BTreeMap<&'a str, Vec<&'a AttributeProto>>,
    /// Whether the model may now take too long to run.
    pub used_huge: bool,
}

impl Mutator<'_> {
    fn number(&mut self) -> i64 {
        let is_huge = self.random.u8(..8) == 0;
        self.used_huge |= is_huge;
        *self.random.choice(if is_huge { &HUGE[..] } else { &SMALL }).unwrap()
    }

    fn pick<'t, T>(&mut self, items: &'t mut [T]) -> Option<&'t mut T> {
        self.random.choice(items)
    }

    /// Changes, adds or removes one item.
    fn list<T>(&mut self, items: &mut Vec<T>, new: T) {
        let at = self.random.usize(..=items.len());
        match self.random.u8(..5) {
            _ if at == items.len() => items.push(new),
            0 => drop(items.remove(at)),
            1 => items.insert(at, new),
            _ => items[at] = new,
        }
    }

    pub fn model(&mut self, model: &mut ModelProto) {
        match (self.random.u8(..12), model.opset_import.first_mut(), &mut model.graph) {
            (0, Some(opset), _) => opset.version = self.random.i64(1..=29),
            (_, _, Some(graph)) => _ = self.graph(graph),
            _ => {}
        }
    }

    fn graph(&mut self, graph: &mut GraphProto) -> Option<()> {
        let names = graph
            .input
            .iter()
            .map(|input| &input.name)
            .chain(graph.node.iter().flat_map(|node| &node.output));
        let name = self.random.choice(names.cloned().chain([String::new()]).collect::<Vec<_>>())?;
        match self.random.u8(..12) {
            0..=3 => {
                let tensor = self.pick(&mut graph.input)?.value_type.as_mut()?.tensor_type.as_mut()?;
                let dim = DimensionProto { dim_value: Some(self.number()), dim_param: None };
                self.list(&mut tensor.shape.as_mut()?.dim, dim);
            }
            4 => {
                let input = self.pick(&mut graph.input)?;
                let tensor = input.value_type.as_ref()?.tensor_type.as_ref()?;
                let dims = tensor.shape.iter().flat_map(|shape| &shape.dim);
                let shape: Vec<usize> =
                    dims.take(5).map(|dim| dim.dim_value.unwrap_or(2).clamp(0, 6) as usize).collect();
                let elem =
                    kilnc_onnx::types::data_type(tensor.elem_type.into()).and_then(DataType::elem).ok()?;
                let values: Vec<i64> = (0..shape.iter().product()).map(|_| self.number()).collect();
                let mut constant = tensor_proto(&Tensor::new(elem, &shape, values));
                constant.name = input.name.clone();
                graph.initializer.push(constant);
            }
            5 => {
                let (from, to) = (*self.random.choice(&[1, 1, 6, 7])?, self.random.i32(1..=28));
                let tensors = graph
                    .input
                    .iter_mut()
                    .filter_map(|input| input.value_type.as_mut()?.tensor_type.as_mut());
                tensors.filter(|tensor| tensor.elem_type == from).for_each(|tensor| tensor.elem_type = to);
                graph.output.iter_mut().for_each(|output| output.value_type = None);
            }
            6 => {
                let node = self.pick(&mut graph.node)?;
                self.list(&mut node.input, name);
            }
            7 => {
                let (node, fresh) = (self.pick(&mut graph.node)?, format!("new{}", self.random.u32(..)));
                self.list(&mut node.output, fresh);
            }
            8 => {
                let node = self.pick(&mut graph.node)?;
                let other = *self.random.choice(self.attributes.get(&*node.op_type)?)?;
                node.attribute.retain(|attribute| attribute.name != other.name);
                node.attribute.extend(self.random.bool().then(|| other.clone()));
            }
            _ => {
                let node = self.pick(&mut graph.node)?;
                let (attribute, number) = (self.pick(&mut node.attribute)?, self.number());
                (attribute.i, attribute.f) = (Some(number), Some(number as f32));
                self.list(&mut attribute.ints, number);
                self.list(&mut attribute.floats, number as f32);
                self.list(&mut attribute.strings, "x".into());
                self.graph(attribute.g.as_mut()?);
            }
        }
        None
    }
}
