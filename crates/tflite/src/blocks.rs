//! Scales in blocks: other tensors of the subgraph hold a scale, and perhaps a zero point, for each block.

use crate::flatbuffer::Table;
use crate::model::Declaration;
use crate::operand::Operand;
use kilnc_ir::{Builder, Elem, Error, Expr, Index, Result, Tensor, Value, ensure};
use kilnc_nn::BlockWeights;
use kilnc_nn::types::list;

pub struct Blocks {
    /// The extents of a block.
    shape: Vec<usize>,
    /// It has the rank of the tensor. On each axis it has an element for each block, or one for all.
    scales: Tensor,
    /// Like the scales, or a scalar.
    zeros: Tensor,
    /// Whether the file gives only a length along the last axis. LiteRT has older kernels for that.
    pub is_first_version: bool,
}

impl Blocks {
    /// Reads a table `BlockwiseQuantization` of the tensor `own`.
    pub fn read(table: &Table, own: &Declaration, tensors: &[Declaration]) -> Result<Blocks> {
        ensure!(own.elem.is_int() && own.elem.bits() <= 16, "{} cannot have scales in blocks", own.elem);
        let mut extents = table.numbers::<i32>(3)?;
        let is_first_version = extents.is_empty();
        if is_first_version {
            extents = vec![1; own.shape.len().saturating_sub(1)];
            extents.push(table.number(2)?);
        }
        ensure!(
            extents.len() == own.shape.len() && extents.iter().all(|&extent| extent > 0),
            "the shape of its blocks does not fit its own, {}",
            list(&own.shape)
        );
        let shape = Vec::from_iter(extents.iter().map(|&extent| extent as usize));
        let grid = Vec::from_iter(own.shape.iter().zip(&shape).map(|(all, block)| all.div_ceil(*block)));
        let per_block = |number: i32, what: &str| {
            let data = tensors.get(number as usize).and_then(|tensor| tensor.data.as_ref());
            let data = data.ok_or_else(|| Error::new(format!("the {what} of its blocks are no constant")))?;
            let repeats = data.shape().len() == grid.len()
                && data.shape().iter().zip(&grid).all(|(own, blocks)| own == blocks || *own == 1);
            let fitting = if repeats { Some(data.clone()) } else { data.reshaped(grid.clone()) };
            fitting.ok_or_else(|| {
                Error::new(format!("it has {} blocks, and {} {what}", list(&grid), list(data.shape())))
            })
        };
        let scales = per_block(table.number(0)?, "scales")?;
        ensure!(
            matches!(scales.elem(), Elem::F16 | Elem::BF16 | Elem::F32),
            "the scales of its blocks cannot be {}",
            scales.elem()
        );
        let none = Tensor::scalar(0f32);
        let zeros = match table.number::<i32>(1)? {
            -1 => none,
            // A writer that leaves the field out seems to name tensor 0.
            0 if is_first_version => none,
            number => per_block(number, "zero points")?,
        };
        Ok(Blocks { shape, scales, zeros, is_first_version })
    }

    /// Gives the real value of each element of `codes`, which has the shape that the file declares.
    pub fn real_elements(&self, codes: &Operand) -> Result<impl Fn(&[Index]) -> Expr + use<>> {
        ensure!(
            codes.static_shape().as_ref() == Some(&codes.declared.shape),
            "'{}' has scales in blocks, and must have the shape {}",
            codes.declared.name,
            list(&codes.declared.shape)
        );
        let weights = BlockWeights {
            codes: codes.value.clone(),
            scales: Value::constant(self.scales.clone()),
            zeros: Value::constant(self.zeros.clone()),
        };
        let weights = weights.with_unsigned_codes();
        let shape = self.shape.clone();
        Ok(move |at: &[Index]| {
            weights
                .element(at, &Vec::from_iter(at.iter().zip(&shape).map(|(at, &length)| at / length as i64)))
        })
    }

    pub fn dequantized(&self, builder: &mut Builder, codes: &Operand) -> Result<Value> {
        Ok(builder.compute(Elem::F32, codes.shape(), self.real_elements(codes)?))
    }

    /// The sum of the real values in each row of a matrix that [`Blocks::real_elements`] has accepted.
    pub fn row_sums(&self, codes: &Tensor) -> Tensor {
        let [rows, depth] = [0, 1].map(|axis| codes.shape()[axis]);
        let of_block = |table: &Tensor, row: usize, start: usize| match *table.shape() {
            [height, width] => {
                table.get(row / self.shape[0] % height * width + start / self.shape[1] % width)
            }
            _ => table.get(0),
        };
        let row_sum = |row: usize| {
            let mut total = 0.0;
            for start in (0..depth).step_by(self.shape[1]) {
                let block = start..depth.min(start + self.shape[1]);
                let zeros = block.len() as f64 * of_block(&self.zeros, row, start).to_f64();
                let steps: i64 = block.map(|column| codes.integer(row * depth + column)).sum();
                total += (steps as f64 - zeros) * of_block(&self.scales, row, start).to_f64();
            }
            total
        };
        Tensor::vector(Elem::F32, (0..rows).map(row_sum))
    }
}
