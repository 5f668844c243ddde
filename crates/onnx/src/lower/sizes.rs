//! Where ONNX finds the capacity of a size that is read from a tensor.
//!
//! It comes from the first of: `--max-dim`, the declared shape of a model's output, the arithmetic that gives the
//! size or the tensors that it is read from, `--max-extent`, and the largest extent that the model's interface
//! declares. The last is kept only if an output's declared shape turns out to restrict such sizes.

use super::{Context, Operand};
use crate::model::ValueInfo;
use crate::types::{Dim, Type, list};
use crate::{Error, Result, limits};
use kilnc_ir::{Elem, Index, MAX_EXTENT, Value};
use kilnc_nn::sizes::{Sizes, Sizing, flag_extent, least_capacity, unbounded_size};

/// What the size that an operator reads from data stands for.
fn what_is_counted(operator: &str) -> Option<&'static str> {
    Some(match operator {
        "Range" => "the steps from the range's start to its limit",
        "Expand" | "ConstantOfShape" | "Reshape" => "what the node's shape input asks for along that axis",
        "Tile" => "the positions of all the copies along that axis",
        "Pad" => "the positions along that axis, with the padding",
        "Resize" | "Upsample" => "the positions along that axis after resizing",
        "OneHot" => "the classes",
        "Loop" => "the steps of the loop, or what they append",
        _ => return None,
    })
}

impl Sizing for Context<'_> {
    fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    fn sizes_mut(&mut self) -> &mut Sizes {
        &mut self.sizes
    }

    fn operand_values(&self) -> Vec<Value> {
        self.current.inputs.iter().flatten().flat_map(Operand::storage).cloned().collect()
    }

    fn impose_capacity(&self) {
        self.current.imposes_capacity.set(true);
    }

    fn stated_capacity(&self, output: usize, axis: usize) -> Option<Index> {
        let name = self.node().outputs.get(output)?;
        let flag = |key: &str| self.options.max_dims.get(key).map(|&value| flag_extent(value));
        let dim = |declared: Option<&Type>| match declared? {
            Type::Tensor { shape, .. } => shape.as_ref()?.get(axis).cloned(),
            _ => None,
        };
        let is_in_main_graph = self.depth == 1;
        let declared = if is_in_main_graph { dim(self.output_types.get(name).copied()) } else { None };
        let stated = flag(&format!("{name}:{axis}")).or_else(|| {
            match (declared, dim(self.model.graph.hints.get(name))) {
                (Some(Dim::Fixed(extent)), _) => Some(extent.min(MAX_EXTENT).into()),
                (Some(Dim::Named(dim)), _) | (_, Some(Dim::Named(dim))) => flag(&dim),
                _ => None,
            }
        });
        stated.inspect(|_| self.current.imposes_capacity.set(true))
    }

    fn capacity(&mut self, output: usize, axis: usize) -> Result<Index> {
        self.current.imposes_capacity.set(true);
        if let Some(stated) = self.stated_capacity(output, axis).or(self.options.max_extent.map(flag_extent))
        {
            return Ok(stated);
        }
        let name = self.node().outputs.get(output).map_or("", String::as_str);
        let mut error = unbounded_size(name, axis, &format!("{name}:{axis}"));
        if let Some(things) = what_is_counted(&self.node().op_type) {
            error = error.note(format!("it counts {things}"));
        }
        let largest = |ports: &[ValueInfo]| {
            let dims = ports.iter().flat_map(|port| port.declared.as_ref()?.innermost().1).flatten();
            dims.filter_map(|dim| if let Dim::Fixed(extent) = dim { Some(*extent) } else { None }).max()
        };
        let Some(of_outputs) = largest(self.model.outputs()) else { return Err(error) };
        let assumed = of_outputs.max(largest(self.model.inputs()).unwrap_or(0)).min(MAX_EXTENT);
        self.assumed_capacity.get_or_insert((error.within(&self.current.node), assumed));
        Ok(assumed.into())
    }
}

impl Context<'_> {
    /// Refuses a tensor that passes a limit.
    pub(super) fn check_size(&self, elem: Elem, shape: &[Index]) -> Result<()> {
        // Strings and sequences each add an axis to their storage.
        if shape.len() > limits::RANK + 2 {
            return limits::check_rank(shape.len());
        }
        self.check_formulas(shape)?;
        let extents: Vec<i64> = shape.iter().map(|extent| least_capacity(extent).max(1)).collect();
        let bytes =
            extents.iter().fold(elem.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent as u64));
        if bytes <= limits::TENSOR_BYTES && extents.iter().all(|&extent| extent <= MAX_EXTENT) {
            return Ok(());
        }
        let error = Error::new(format!(
            "{elem}{} is too large: the limits are {} bytes for a tensor, and {MAX_EXTENT} for an extent",
            list(&extents),
            limits::TENSOR_BYTES
        ));
        Err(match shape.iter().all(|extent| extent.as_const().is_some()) {
            true => error.remedy("make the tensor smaller, or compute it in parts"),
            false => error.remedy("this is its capacity; lower it with --max-dim VALUE:AXIS=N"),
        })
    }
}
