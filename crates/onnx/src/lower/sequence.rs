//! Sequences: a list of tensors while its length is known, else a count, a table of shapes and slots.

use super::{Context, Extent, Operand, StorageType};
use crate::types::DataType;
use crate::{Error, Result};
use kilnc_ir::{Elem, Expr, Index, Status, Value, Write, at, shape};
use kilnc_nn::Checks;

/// In a table of shapes, an axis that an element of lower rank lacks.
const NO_AXIS: i64 = -1;

#[derive(Clone)]
pub enum Sequence {
    Listed { elem: DataType, items: Vec<Operand> },
    Stored(Box<StoredSequence>),
}

#[derive(Clone)]
pub struct StoredSequence {
    pub storage_type: StorageType,
    pub count: Index,
    /// `I64`, `[capacity, rank]`. Rows from `count` on mean nothing.
    pub shapes: Value,
    /// Numbers or strings, `[capacity, room...]`. An element lies in the first corner of its slot.
    pub slots: Operand,
    /// Whether an insertion stays within the capacity, as one in a loop must, or makes room for itself.
    pub keeps_capacity: bool,
}

impl From<StoredSequence> for Operand {
    fn from(stored: StoredSequence) -> Operand {
        Operand::Sequence(Sequence::Stored(Box::new(stored)))
    }
}

impl Sequence {
    pub fn elem(&self) -> DataType {
        match self {
            Sequence::Listed { elem, .. } => *elem,
            Sequence::Stored(stored) => stored.storage_type.elem,
        }
    }

    pub fn count(&self) -> Index {
        match self {
            Sequence::Listed { items, .. } => items.len().into(),
            Sequence::Stored(stored) => stored.count.clone(),
        }
    }
}

impl StoredSequence {
    pub fn capacity(&self) -> &Index {
        &self.shapes.shape()[0]
    }

    /// The extent of one element on one axis; 1 on an axis that it lacks.
    pub fn extent(&self, slot: &Index, axis: usize) -> Index {
        match &self.storage_type.extents()[axis] {
            Extent::Same(extent) => extent.clone(),
            Extent::UpTo(room) => self.shapes.at(&shape![slot, axis]).abs().to_index().clamped(0, room),
        }
    }

    pub fn element_shape(&self, slot: &Index) -> Vec<Index> {
        (0..self.storage_type.extents().len()).map(|axis| self.extent(slot, axis)).collect()
    }
}

/// The write that puts a tensor into a slot of the given rank.
fn item_write(item: &Value, slot: &Index, rank: usize) -> Write {
    Write::new(item.shape(), |at| {
        ([&shape![slot], at, &vec![0.into(); rank - at.len()]].concat(), item.at(at))
    })
}

fn shape_writes(shape: &[Index], slot: &Index, rank: usize) -> Vec<Write> {
    let extent = |axis: usize| Expr::from(shape.get(axis).cloned().unwrap_or(NO_AXIS.into()));
    (0..rank).map(|axis| Write::new(&[], |_| (shape![slot, axis], extent(axis)))).collect()
}

impl Context<'_> {
    pub fn stored(&mut self, sequence: &Sequence) -> Result<StoredSequence> {
        let storage_type = StorageType::of(&Operand::Sequence(sequence.clone()))?;
        self.stored_as(sequence, &storage_type)
    }

    /// The sequence in storage of another form; it is a fault if it does not fit.
    pub fn stored_as(&mut self, sequence: &Sequence, storage_type: &StorageType) -> Result<StoredSequence> {
        let storage_type = StorageType { optional: false, ..storage_type.clone() };
        let capacity = storage_type.length.clone().expect("the storage type of a sequence");
        let count = sequence.count();
        let storage = [shape![&capacity], storage_type.room()].concat();
        let rank = storage_type.extents().len();
        self.check_limits(storage_type.elem.elem().unwrap_or(Elem::I32), &storage)?;
        self.check(count.at_most(&capacity), Status::CapacityExceeded, || {
            format!("a sequence of {count} tensors exceeds the capacity of {capacity}; raise --max-sequence-length")
        })?;
        let old = match sequence {
            Sequence::Stored(old) => old,
            Sequence::Listed { items, .. } => {
                let slots = self.blank(&storage_type, &storage);
                let shapes = self.compute(Elem::I64, &shape![capacity, rank], |_| Expr::zero(Elem::I64));
                let empty = StoredSequence { storage_type, count, shapes, slots, keeps_capacity: false };
                return self.put(empty, &0.into(), items);
            }
        };
        let old_rank = old.storage_type.extents().len();
        for (axis, (was, is)) in old.storage_type.room().iter().zip(storage_type.room()).enumerate() {
            if !was.is_at_most(&is) {
                let fits = |at: &[Index]| old.extent(&at[0], axis).at_most(is);
                self.require_all(&shape![&count], fits, Status::CapacityExceeded)?;
            }
        }
        let mut shapes = old.shapes.clone();
        let mut slots = old.slots.clone();
        if slots.shape()? != storage {
            slots = self.moved(&[slots], |cx, x| {
                let read = |at: &[Index]| x[0].holds(&at[..=old_rank]).select(x[0].at(&at[..=old_rank]), 0);
                Ok(cx.compute(x[0].elem(), &storage, read))
            })?;
            let table = |at: &[Index]| old.shapes.holds(at).select(old.shapes.at(at), NO_AXIS);
            shapes = self.compute(Elem::I64, &shape![capacity, rank], table);
        }
        let slots = self.with_width(slots, &storage_type.width)?;
        Ok(StoredSequence { storage_type, count, shapes, slots, keeps_capacity: old.keeps_capacity })
    }

    /// Overwrites the slots from `first` on, which must exist, with tensors that the storage type holds.
    pub fn put(&mut self, into: StoredSequence, first: &Index, items: &[Operand]) -> Result<StoredSequence> {
        let room = into.storage_type.room();
        let mut rows = Vec::new();
        for (n, item) in items.iter().enumerate() {
            let shape = item.shape()?;
            self.require(
                Expr::every(shape.iter().zip(&room).map(|(a, b)| a.at_most(b))),
                Status::CapacityExceeded,
            )?;
            rows.extend(shape_writes(shape, &(first + n), room.len()));
        }
        let slots = self.moved(&[std::slice::from_ref(&into.slots), items].concat(), |cx, x| {
            let writes =
                x[1..].iter().enumerate().map(|(n, item)| item_write(item, &(first + n), room.len()));
            Ok(cx.update(&x[0], writes.collect()))
        })?;
        let slots = self.with_width(slots, &into.storage_type.width)?;
        let shapes = self.update(&into.shapes, rows);
        Ok(StoredSequence { slots, shapes, ..into })
    }

    /// The same storage, in which each slot holds what slot `source(slot)` held.
    pub fn shuffled(
        &mut self,
        old: StoredSequence,
        source: impl Fn(&Index) -> Index,
    ) -> Result<StoredSequence> {
        let last = old.capacity() - 1;
        let shuffle = |cx: &mut Context, x: &Value| {
            cx.compute(x.elem(), x.shape(), |at| {
                x.at(&[&[source(&at[0]).clamped(0, &last)], &at[1..]].concat())
            })
        };
        let slots = self.moved(std::slice::from_ref(&old.slots), |cx, x| Ok(shuffle(cx, &x[0])))?;
        Ok(StoredSequence { slots, shapes: shuffle(self, &old.shapes), ..old })
    }

    /// The shape of one element, which must have the sequence's full rank.
    pub fn shape_in(&mut self, stored: &StoredSequence, slot: &Index) -> Result<Vec<Index>> {
        self.leading_extents(stored, slot, stored.storage_type.extents().len())
    }

    fn leading_extents(&mut self, stored: &StoredSequence, slot: &Index, rank: usize) -> Result<Vec<Index>> {
        let shapes = &stored.shapes;
        let extent = |(axis, extent): (usize, &Extent)| match extent {
            Extent::Same(extent) => Ok(extent.clone()),
            Extent::UpTo(room) => self.bounded(at!(shapes[slot, axis]).to_index(), room),
        };
        stored.storage_type.extents()[..rank].iter().enumerate().map(extent).collect()
    }

    /// The tensor at a position that has been checked.
    pub fn item(&mut self, sequence: &Sequence, position: &Index) -> Result<Operand> {
        if let (Sequence::Listed { items, .. }, Some(position)) = (sequence, position.as_usize())
            && let Some(item) = items.get(position)
        {
            return Ok(item.clone());
        }
        let stored = self.stored(sequence)?;
        let slot = position.clamped(0, stored.capacity() - 1);
        let rank = self.rank_in(sequence, &stored, &slot)?;
        let shape = self.leading_extents(&stored, &slot, rank)?;
        let lacking = vec![Index::from(0); stored.storage_type.extents().len() - rank];
        self.moved(&[stored.slots], |cx, x| {
            Ok(cx.compute(x[0].elem(), &shape, |at| x[0].at(&[&[slot], at, &lacking].concat())))
        })
    }

    /// The rank of one element, in the case that is being lowered.
    fn rank_in(&mut self, sequence: &Sequence, stored: &StoredSequence, slot: &Index) -> Result<usize> {
        let full = stored.storage_type.extents().len();
        if !stored.storage_type.mixed_rank {
            return Ok(full);
        }
        let cause =
            format!("the sequence mixes ranks; the model may fail unless this tensor has rank {full}");
        let warning = Error::new(cause).remedy("give its tensors one rank");
        for rank in 0..full {
            let has_more = match sequence {
                Sequence::Listed { items, .. } => {
                    let of_rank = |n: &usize| items[*n].shape().is_ok_and(|shape| shape.len() == rank);
                    Expr::every((0..items.len()).filter(of_rank).map(|n| !slot.equals(n)))
                }
                Sequence::Stored(own) => !own.shapes.at(&shape![slot, rank]).equals(NO_AXIS),
            };
            if !self.usually(has_more, warning.clone())? {
                return Ok(rank);
            }
        }
        Ok(full)
    }

    /// The sequence with a tensor before a position that has been checked; at the end if there is none.
    pub fn inserted(
        &mut self,
        sequence: Sequence,
        item: Operand,
        position: Option<Index>,
    ) -> Result<Operand> {
        let count = sequence.count();
        let mut storage_type = StorageType::empty(sequence.elem());
        storage_type.length = Some(0.into());
        storage_type.holding(&item)?;
        let position = position.unwrap_or(count.clone());
        let keeps_capacity = match (sequence.clone(), position.as_usize()) {
            (Sequence::Listed { elem, mut items }, Some(position)) => {
                items.insert(position, item);
                return Ok(Operand::Sequence(Sequence::Listed { elem, items }));
            }
            (Sequence::Stored(stored), _) => stored.keeps_capacity,
            _ => false,
        };
        storage_type = StorageType::of(&Operand::Sequence(sequence.clone()))?.holding(&item)?;
        if !keeps_capacity {
            storage_type.length = storage_type.length.map(|length| length.greatest(count.capacity() + 1));
        }
        let mut stored = self.stored_as(&sequence, &storage_type)?;
        self.require(count.below(stored.capacity()), Status::CapacityExceeded)?;
        if position != count {
            stored = self.shuffled(stored, |slot| slot - (slot - &position).clamped(0, 1))?;
        }
        let slot = position.clamped(0, stored.capacity() - 1);
        Ok(StoredSequence { count: count + 1, ..self.put(stored, &slot, &[item])? }.into())
    }
}
