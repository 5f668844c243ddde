//! What values must have in common to share storage: across the arms of an If, the iterations of a Loop, or
//! the slots of a sequence. An operand flattens to plain tensors under a storage type, and is rebuilt from them.

use super::{Context, Extent, Operand, Optional, Sequence, StoredSequence, StringTensor};
use crate::types::DataType;
use crate::{Error, Result, bail};
use kilnc_ir::{Elem, Expr, Index, Status, Value};
use kilnc_nn::Checks;
use kilnc_nn::sizes::Sizing;

#[derive(Clone, PartialEq)]
pub struct StorageType {
    pub elem: DataType,
    /// Of the tensor or of a sequence's elements; `None` while there has been none.
    pub axes: Option<Vec<Extent>>,
    /// Whether some elements of a sequence lack the last axes.
    pub mixed_rank: bool,
    /// The capacity of a string.
    pub width: Index,
    /// The capacity of a sequence; `None` for a tensor.
    pub length: Option<Index>,
    pub optional: bool,
}

/// One of the capacities in a storage type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capacity {
    Length,
    Width,
    Axis(usize),
}

impl StorageType {
    /// The form of no tensor at all.
    pub fn empty(elem: DataType) -> StorageType {
        StorageType { elem, axes: None, mixed_rank: false, width: 1.into(), length: None, optional: false }
    }

    pub fn of(operand: &Operand) -> Result<StorageType> {
        let mut storage_type = StorageType::empty(operand.data_type());
        match operand {
            Operand::Tensor(_) | Operand::Strings(_) => {
                storage_type.axes = Some(operand.shape()?.iter().cloned().map(Extent::Same).collect());
                if let Operand::Strings(strings) = operand {
                    storage_type.width = strings.width().clone();
                }
            }
            Operand::Sequence(Sequence::Stored(stored)) => storage_type = stored.storage_type.clone(),
            Operand::Sequence(Sequence::Listed { items, .. }) => {
                storage_type.length = Some(items.len().into());
                storage_type =
                    items.iter().try_fold(storage_type, |storage_type, item| storage_type.holding(item))?;
            }
            Operand::Optional(Optional { payload, .. }) => {
                storage_type = payload.as_deref().map_or(Ok(storage_type), StorageType::of)?.unscoped();
                storage_type.optional = true;
            }
            Operand::Maps { .. } | Operand::Map { .. } => {
                return Err(Error::new("maps cannot pass through control flow or containers")
                    .remedy("keep the data in tensors there, and convert it in the main graph"));
            }
        }
        Ok(storage_type)
    }

    /// The form of a sequence that can also hold this tensor.
    pub fn holding(&self, item: &Operand) -> Result<StorageType> {
        item.shape()?;
        self.join(&StorageType { length: self.length.clone(), ..StorageType::of(item)?.unscoped() })
    }

    /// Without sizes that depend on data, which may belong to a region that the value leaves.
    pub(super) fn unscoped(mut self) -> StorageType {
        for extent in self.axes.iter_mut().flatten().filter(|extent| !extent.room().is_known_at_entry()) {
            *extent = Extent::UpTo(extent.room().capacity());
        }
        self
    }

    pub fn join(&self, other: &StorageType) -> Result<StorageType> {
        let length = match (&self.length, &other.length) {
            _ if self.elem != other.elem => bail!("type mismatch: {} and {}", self.elem, other.elem),
            (Some(a), Some(b)) => Some(a.greatest(b)),
            (None, None) => None,
            _ => bail!("type mismatch: a sequence and a tensor"),
        };
        let mut mixed_rank = self.mixed_rank || other.mixed_rank;
        let axes = match (&self.axes, &other.axes) {
            (Some(a), Some(b)) if a.len() != b.len() && length.is_none() => {
                return Err(Error::new(format!(
                    "the rank is {} or {}, depending on the inputs",
                    a.len(),
                    b.len()
                ))
                .because(kilnc_ir::Reason::VaryingRank));
            }
            (Some(a), Some(b)) => {
                mixed_rank |= a.len() != b.len();
                let missing = Extent::UpTo(1.into());
                let joined = |axis| a.get(axis).unwrap_or(&missing).join(b.get(axis).unwrap_or(&missing));
                Some((0..a.len().max(b.len())).map(joined).collect())
            }
            (a, b) => a.clone().or(b.clone()),
        };
        let width = self.width.greatest(&other.width);
        let optional = self.optional || other.optional;
        Ok(StorageType { elem: self.elem, axes, mixed_rank, width, length, optional })
    }

    pub fn extents(&self) -> &[Extent] {
        self.axes.as_deref().unwrap_or_default()
    }

    /// The shape that holds any tensor, or any element of a sequence, of this storage type.
    pub fn room(&self) -> Vec<Index> {
        self.extents().iter().map(|extent| extent.room().clone()).collect()
    }

    pub fn capacities(&mut self) -> Vec<(Capacity, &mut Index)> {
        let axes = self.axes.iter_mut().flatten().enumerate().filter_map(|(axis, extent)| match extent {
            Extent::UpTo(room) => Some((Capacity::Axis(axis), room)),
            Extent::Same(_) => None,
        });
        let length = self.length.iter_mut().map(|length| (Capacity::Length, length));
        length.chain([(Capacity::Width, &mut self.width)]).chain(axes).collect()
    }

    /// The plain tensors that hold the elements: bytes and lengths for strings, else one.
    pub fn dense_parts(&self) -> usize {
        if self.elem == DataType::String { 2 } else { 1 }
    }
}

impl Context<'_> {
    /// Zeros, or empty strings.
    pub fn blank(&mut self, storage_type: &StorageType, shape: &[Index]) -> Operand {
        let mut zeros = |elem: Elem, shape: &[Index]| self.compute(elem, shape, |_| Expr::zero(elem));
        match storage_type.elem {
            DataType::Elem(elem) => zeros(elem, shape).into(),
            DataType::String => {
                let bytes = zeros(Elem::U8, &[shape, std::slice::from_ref(&storage_type.width)].concat());
                StringTensor { bytes, lengths: zeros(Elem::I32, shape) }.into()
            }
        }
    }

    /// Gives strings this capacity; a longer one is a fault. Numbers stay as they are.
    pub fn with_width(&mut self, dense: Operand, width: &Index) -> Result<Operand> {
        let strings = match dense {
            Operand::Strings(strings) if strings.width() != width => strings,
            other => return Ok(other),
        };
        let shape = strings.shape();
        let rank = strings.shape().len();
        if !strings.width().is_at_most(width) {
            self.require_all(shape, |at| strings.lengths.at(at).at_most(width), Status::CapacityExceeded)?;
        }
        let bytes = self.compute(Elem::U8, &[shape, std::slice::from_ref(width)].concat(), |at| {
            strings.byte_or_zero(&at[..rank], &at[rank])
        });
        Ok(StringTensor { bytes, lengths: strings.lengths }.into())
    }

    /// The elements, then a sequence's shapes and count, then an optional's flag.
    pub fn flatten(&mut self, operand: &Operand, storage_type: &StorageType) -> Result<Vec<Value>> {
        let (present, payload) = match operand {
            Operand::Optional(optional) => (optional.present.clone(), optional.payload.as_deref()),
            other => (true.into(), Some(other)),
        };
        let (dense, mut rest) = match payload {
            Some(Operand::Sequence(sequence)) => {
                let stored = self.stored_as(sequence, storage_type)?;
                let count = self.compute(Elem::I64, &[], |_| stored.count.into());
                (stored.slots, vec![stored.shapes, count])
            }
            Some(dense) => (self.with_width(dense.clone(), &storage_type.width)?, Vec::new()),
            None => {
                let least =
                    |extent: &Extent| if let Extent::Same(same) = extent { same.clone() } else { 0.into() };
                (
                    self.blank(storage_type, &storage_type.extents().iter().map(least).collect::<Vec<_>>()),
                    Vec::new(),
                )
            }
        };
        if storage_type.optional {
            rest.push(self.compute(Elem::Bool, &[], |_| present));
        }
        Ok(dense.storage().into_iter().cloned().chain(rest).collect())
    }

    /// The inverse of [`Context::flatten`], on the next values.
    pub fn rebuild(
        &mut self,
        storage_type: &StorageType,
        values: &mut impl Iterator<Item = Value>,
    ) -> Result<Operand> {
        let mut next = || values.next().expect("the values were flattened under this storage type");
        let mut operand = match storage_type.elem {
            DataType::Elem(_) => next().into(),
            DataType::String => {
                // A region gives each tensor its own symbols, and these two must share theirs.
                let bytes = next();
                let lengths = next();
                let shape = [lengths.shape(), &bytes.shape()[lengths.rank()..]].concat();
                StringTensor { bytes: self.restated(&bytes, &shape), lengths }.into()
            }
        };
        if let Some(capacity) = &storage_type.length {
            let shapes = next();
            let count = self.bounded(next().at(&[]).to_index(), capacity)?;
            let storage_type = StorageType { optional: false, ..storage_type.clone() };
            operand =
                StoredSequence { storage_type, count, shapes, slots: operand, keeps_capacity: false }.into();
        }
        if storage_type.optional {
            let payload =
                (storage_type.axes.is_some() || storage_type.length.is_some()).then(|| Box::new(operand));
            operand =
                Operand::Optional(Optional { present: next().at(&[]), elem: storage_type.elem, payload });
        }
        Ok(operand)
    }

    /// What an optional holds; it is a fault if that is nothing. Any other operand is itself.
    pub fn unwrapped(&mut self, operand: Operand) -> Result<Operand> {
        let Operand::Optional(Optional { present, payload, .. }) = operand else { return Ok(operand) };
        self.check(present.and(payload.is_some()), Status::InvalidValue, || "the optional is empty".into())?;
        Ok(*payload.expect("the check refuses an optional that is always empty"))
    }
}
