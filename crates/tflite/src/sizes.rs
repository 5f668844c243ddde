//! Sizes, axes and positions that tensors hold, and where a size that is read from one finds its capacity.
//!
//! Every shape is computed. The file's own are placeholders on the axes that a `shape_signature` marks as open, and
//! older files mark none. So a stored extent is used only where nothing else is known, and a call then checks it.

use crate::context::Context;
use crate::model::Declaration;
use kilnc_ir::{BinaryOp, Elem, Error, Expr, Index, Result, Status, Value, ensure};
use kilnc_nn::Checks;
use kilnc_nn::limits::LIST_ELEMENTS;
use kilnc_nn::sizes::{Sizes, Sizing, flag_extent, unbounded_size};

/// An offset up to this is taken not to overflow the `I32` that it is added to.
const SMALL_OFFSET: u64 = 1 << 20;

impl Declaration {
    /// Whether the stored shape is more than a placeholder on every axis.
    pub fn has_fixed_shape(&self) -> bool {
        self.has_rank && self.open_axes.is_empty()
    }

    /// The stored extent, unless the file shows that it is a placeholder.
    pub fn fixed_extent(&self, axis: usize) -> Option<usize> {
        let extent = *self.shape.get(axis)?;
        if extent == 0 || self.open_axes.contains(&axis) { None } else { Some(extent) }
    }

    /// The name of an axis in `--input-dim` and `--max-dim`.
    pub fn dimension(&self, axis: usize) -> String {
        format!("{}:{axis}", self.name)
    }

    /// The refusal of this tensor where its shape must be known when compiling.
    pub fn size_is_computed(&self) -> Error {
        Error::new(format!("the shape of '{}' depends on the inputs, and must be fixed here", self.name))
            .remedy("pin any open dimension with --input-dim, or convert the model with a constant size here")
    }
}

impl Sizing for Context<'_> {
    fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    fn sizes_mut(&mut self) -> &mut Sizes {
        &mut self.sizes
    }

    fn operand_values(&self) -> Vec<Value> {
        self.node().inputs.iter().flatten().filter_map(|&tensor| self.value_of(tensor)).cloned().collect()
    }

    fn stated_capacity(&self, output: usize, axis: usize) -> Option<Index> {
        let most = self.flags.max_dims.get(&self.output(output).ok()?.dimension(axis))?;
        self.impose_capacity();
        Some(flag_extent(*most))
    }

    fn capacity(&mut self, output: usize, axis: usize) -> Result<Index> {
        self.impose_capacity();
        if let Some(stated) = self.stated_capacity(output, axis).or(self.flags.max_extent.map(flag_extent)) {
            return Ok(stated);
        }
        let declared = self.output(output)?;
        let unbounded = unbounded_size(&declared.name, axis, &declared.dimension(axis));
        let Some(stored) = declared.fixed_extent(axis) else { return Err(unbounded) };
        self.warn(
            unbounded.note(format!("it gets the capacity {stored}, which the file stores as its extent")),
        );
        Ok(stored.into())
    }

    fn impose_capacity(&self) {
        self.note_imposed_capacity();
    }
}

/// Operands that hold sizes, axes and positions. Their elements may be known only at run time.
impl Context<'_> {
    /// An integer as an index. Keeping offsets apart shows that `i + 3` lies three past an `i` that is read.
    pub fn position(&self, element: &Expr) -> Index {
        let element = self.resolved(element);
        let small = |offset: &Expr| {
            let offset = offset.as_index()?.as_const()?;
            if offset.unsigned_abs() <= SMALL_OFFSET { Some(offset) } else { None }
        };
        if let Some((a, b)) = element.as_binary(BinaryOp::Add) {
            match (small(a), small(b)) {
                (_, Some(offset)) => return self.position(a) + offset,
                (Some(offset), _) => return self.position(b) + offset,
                _ => {}
            }
        }
        if let Some((base, offset)) = element.as_binary(BinaryOp::Sub)
            && let Some(offset) = small(offset)
        {
            return self.position(base) - offset;
        }
        self.index_of(&element)
    }

    /// The elements of an input, in row-major order. Their number must be known.
    pub fn index_list(&mut self, n: usize) -> Result<Vec<Index>> {
        let input = self.typed(n, &[Elem::I16, Elem::I32, Elem::I64])?;
        let count = input.count().as_usize().ok_or_else(|| input.declared.size_is_computed())?;
        ensure!(count <= LIST_ELEMENTS, "input {n} exceeds the limit of {LIST_ELEMENTS} elements");
        let list = self.folded(input.value);
        Ok((0..count).map(|position| self.position(&list.at_flat(position))).collect())
    }

    /// The one element of an input.
    pub fn index(&mut self, n: usize) -> Result<Index> {
        let mut list = self.index_list(n)?;
        ensure!(list.len() == 1, "input {n} must have one element");
        Ok(list.remove(0))
    }

    /// The elements of an input with one for each of so many axes.
    pub fn indices(&mut self, n: usize, rank: usize) -> Result<Vec<Index>> {
        let list = self.index_list(n)?;
        ensure!(list.len() == rank, "input {n} must have an element for each axis");
        Ok(list)
    }

    /// The axis that an input holds, counted from the front.
    pub fn axis_in(&mut self, n: usize, rank: usize) -> Result<Index> {
        let axis = self.index(n)?;
        Ok(self.normal_axes(&[axis], rank)?.remove(0))
    }

    /// The shape of the first output, which an input holds.
    pub fn extents_in(&mut self, n: usize) -> Result<Vec<Index>> {
        let sizes = self.index_list(n)?;
        let shape = self.output_shape(&sizes)?;
        self.check_limits(Elem::U8, &shape).map(|()| shape)
    }
}

/// The stored extents, where a call can check them.
impl Context<'_> {
    /// The value, with the stored extent for each one that depends on data and that the file says is fixed.
    pub fn with_fixed_extents(&mut self, value: Value, declared: &Declaration) -> Result<Value> {
        if value.rank() != declared.shape.len() {
            return Ok(value);
        }
        let mut shape = value.shape().to_vec();
        for (axis, extent) in shape.iter_mut().enumerate() {
            let is_flagged = self.flags.max_dims.contains_key(&declared.dimension(axis));
            if extent.is_known_at_entry() || is_flagged {
                continue;
            }
            if let Some(stored) = declared.fixed_extent(axis)
                && !extent.equals(stored).is(0.0)
            {
                *extent = self.same_extent(extent, &stored.into(), "the computed and the stored extent")?;
            }
        }
        Ok(self.restated(&value, &shape))
    }

    /// The output's stored shape, where input `n` gives the shape only at run time. The two are compared then.
    pub fn stored_shape_matching(&mut self, n: usize) -> Result<Vec<Index>> {
        let stored = self.output(0)?.extents();
        let asked = self.indices(n, stored.len())?;
        for (asked, stored) in asked.iter().zip(&stored) {
            let agrees = asked.equals(stored).or(asked.equals(-1));
            self.check(agrees, Status::ShapeMismatch, || {
                format!("input {n} asks for the extent {asked}, and the output has {stored}")
            })?;
        }
        Ok(stored)
    }
}
