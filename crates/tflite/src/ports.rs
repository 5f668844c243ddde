//! The inputs and outputs of the main graph as ports, with their open dimensions pinned or bounded.

use crate::context::Context;
use crate::model::{Declaration, Model};
use kilnc_ir::{Error, Index, Port, Result, Symbol, Value};
use kilnc_nn::limits::{RANK, check_flag};
use kilnc_nn::sizes::{Sizing, flag_extent};
use kilnc_nn::{Checks, Options, fixed_input};

impl Model {
    fn inputs(&self) -> impl Iterator<Item = &Declaration> {
        let main = &self.subgraphs[0];
        main.inputs.iter().map(|&n| &main.tensors[n])
    }

    /// The name of each dimension that an input's signature leaves open, with the size that the file stores for it.
    pub(crate) fn open_dimensions(&self) -> Vec<(String, u64)> {
        let mut open = Vec::new();
        for input in self.inputs() {
            let axes = input.shape.iter().enumerate().filter(|(axis, _)| input.open_axes.contains(axis));
            open.extend(axes.map(|(axis, &extent)| (input.dimension(axis), extent as u64)));
        }
        open
    }

    /// Refuses a flag that would be ignored.
    pub(crate) fn check_size_flags(&self, options: &Options) -> Result<()> {
        let open = Vec::from_iter(self.open_dimensions().into_iter().map(|(name, _)| name));
        for (flag, sizes) in [("--input-dim", &options.input_dims), ("--max-dim", &options.max_dims)] {
            for (key, &size) in sizes {
                check_flag(flag, key, size)?;
                if open.contains(key) || (flag == "--max-dim" && self.is_axis_of_result(key)) {
                    continue;
                }
                let cause = match self.stored_extent(key) {
                    Some(stored) if stored as u64 == size => continue,
                    Some(stored) => format!("'{key}' is fixed at {stored}, and cannot be {size}"),
                    None => format!("{flag} names '{key}', which is no dimension of the model's inputs"),
                };
                return Err(Error::new(cause).remedy(match open.is_empty() {
                    true => "leave the flag out, or convert the model with that axis open".to_owned(),
                    false => format!("the open dimensions are: {}", open.join(", ")),
                }));
            }
        }
        Ok(())
    }

    fn stored_extent(&self, dimension: &str) -> Option<usize> {
        self.inputs().find_map(|input| {
            let axis = (0..input.shape.len()).find(|&axis| input.dimension(axis) == dimension)?;
            Some(input.shape[axis])
        })
    }

    fn is_axis_of_result(&self, dimension: &str) -> bool {
        self.subgraphs.iter().any(|graph| {
            let mut results = graph.nodes.iter().flat_map(|node| &node.outputs).map(|&n| &graph.tensors[n]);
            results.any(|result| {
                dimension.starts_with(&result.name)
                    && (0..RANK).any(|axis| result.dimension(axis) == dimension)
            })
        })
    }
}

#[derive(Default)]
pub struct Inputs {
    pub dims: Vec<Symbol>,
    pub ports: Vec<Port>,
    /// A value for each input of the graph, also for those that `--input-value` fixes.
    pub arguments: Vec<Value>,
}

fn port(declared: &Declaration, value: Value) -> Port {
    Port { quantization: declared.quantization(), ..Port::tensor(&declared.name, value) }
}

pub fn inputs(cx: &Context) -> Result<Inputs> {
    let mut inputs = Inputs::default();
    for declared in cx.model.inputs() {
        let mut info = declared.info();
        info.open_axes(|dimension| cx.flags.gives_size_of(dimension));
        if let Some(tensor) = fixed_input(&info, cx.flags)? {
            inputs.arguments.push(Value::constant(tensor));
            continue;
        }
        let mut shape = declared.extents();
        for (axis, extent) in
            shape.iter_mut().enumerate().filter(|(axis, _)| declared.open_axes.contains(axis))
        {
            let name = declared.dimension(axis);
            if let Some(&size) = cx.flags.input_dims.get(&name) {
                *extent = flag_extent(size);
            } else if let Some(&most) = cx.flags.max_dims.get(&name) {
                let symbol = Symbol::open(&name, 0, Some(most as i64));
                *extent = symbol.index();
                inputs.dims.push(symbol);
            }
        }
        cx.check_limits(declared.elem, &shape)
            .map_err(|error| error.within(format!("input '{}'", declared.name)))?;
        let value = Value::new(declared.elem, &shape);
        inputs.ports.push(port(declared, value.clone()));
        inputs.arguments.push(value);
    }
    Ok(inputs)
}

pub fn output(cx: &mut Context, declared: &Declaration, mut value: Value) -> Result<Port> {
    // A count has no fixed value, so a file that says otherwise is one that marks no placeholders.
    if !cx.has_counted_sizes {
        value = cx.with_fixed_extents(value, declared)?;
    }
    // TFLite Micro reports the stored shape. The bytes are the same.
    let stored = declared.extents();
    if !cx.flags.gives_sizes() && declared.has_fixed_shape() && Index::product(&stored) == value.count() {
        value = cx.reshape(&value, &stored);
    }
    let shape_buffer = cx.shape_buffer(value.shape());
    let mut port = port(declared, value);
    port.buffers.extend(shape_buffer);
    Ok(port)
}
