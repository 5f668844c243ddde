//! Sparse constants, made dense as the file is read.
//!
//! The axes of a tensor, and those within its blocks, are the levels of a tree. A level has every position, or lists
//! those that are present below each position of the level above. The file holds the leaves in order.

use crate::flatbuffer::{Table, damaged};
use bytes::Bytes;
use kilnc_ir::{Elem, Result, Tensor};
use kilnc_nn::data::unpack;
use kilnc_nn::limits::RANK;

struct Level {
    extent: usize,
    /// In elements of the dense tensor.
    stride: usize,
}

fn require(condition: bool, fault: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(damaged(format!("a sparse tensor {fault}"))) }
}

/// `table` is a `SparsityParameters`, and `stored` has the elements that are present.
pub fn densify(table: &Table, elem: Elem, shape: &[usize], stored: Bytes) -> Result<Tensor> {
    require(!shape.contains(&0), "is empty")?;
    let count: usize = shape.iter().product();
    table.allow_expansion(count.saturating_mul(elem.bytes()))?;
    let descriptions = table.tables(2)?;
    let mut places = vec![0];
    for (level, description) in levels(table, shape, &descriptions)?.iter().zip(&descriptions) {
        places = places_below(&places, level, description)?;
    }
    let values = unpack(elem, vec![places.len()], stored);
    let values =
        values.ok_or_else(|| damaged("a sparse tensor has another number of elements than of positions"))?;
    let size = elem.bytes();
    let mut dense = vec![0; count * size];
    for (place, value) in places.iter().zip(values.bytes().chunks(size)) {
        dense[place * size..][..size].copy_from_slice(value);
    }
    Ok(Tensor::from_bytes(elem, shape.to_vec(), dense).expect("the size is that of the shape"))
}

/// From the root down.
fn levels(table: &Table, shape: &[usize], descriptions: &[Table]) -> Result<Vec<Level>> {
    let order = Vec::from_iter(table.numbers::<u32>(0)?.into_iter().map(|axis| axis as usize));
    let blocked_axes = table.numbers::<u32>(1)?;
    let depth = shape.len() + blocked_axes.len();
    require(depth <= 2 * RANK && descriptions.len() == depth, "has the wrong number of levels")?;
    require(
        order.len() == depth && (0..depth).all(|axis| order.contains(&axis)),
        "has no order of its axes",
    )?;

    let whole = |axis: usize| Level { extent: shape[axis], stride: shape[axis + 1..].iter().product() };
    let mut by_axis = Vec::from_iter((0..shape.len()).map(whole));
    for (n, &axis) in blocked_axes.iter().enumerate() {
        let position = order.iter().position(|&own| own == shape.len() + n).expect("the order is checked");
        let length = descriptions[position].number::<u32>(1)? as usize;
        require((axis as usize) < shape.len(), "has blocks on an axis that it lacks")?;
        let outer = &mut by_axis[axis as usize];
        require(length > 0 && outer.extent.is_multiple_of(length), "is no whole number of blocks")?;
        let inner = Level { extent: length, stride: outer.stride };
        outer.extent /= length;
        outer.stride *= length;
        by_axis.push(inner);
    }
    Ok(order.iter().map(|&axis| Level { ..by_axis[axis] }).collect())
}

/// Goes down one level: from the start of each subtree in the dense tensor to the starts of its children.
fn places_below(parents: &[usize], level: &Level, description: &Table) -> Result<Vec<usize>> {
    const DENSE: u8 = 0;
    let mut places = Vec::new();
    if description.number::<u8>(0)? == DENSE {
        require(description.number::<u32>(1)? as usize == level.extent, "has a level of the wrong extent")?;
        for parent in parents {
            places.extend((0..level.extent).map(|position| parent + position * level.stride));
        }
        return Ok(places);
    }
    let starts = index_vector(description, 2)?;
    let positions = index_vector(description, 4)?;
    require(starts.len() == parents.len() + 1 && starts[0] == 0, "has the wrong number of segments")?;
    for (parent, ends) in parents.iter().zip(starts.windows(2)) {
        let present = positions.get(ends[0]..ends[1]);
        let present = present.ok_or_else(|| damaged("a sparse tensor has a segment out of range"))?;
        let fits = present.len() <= level.extent && present.iter().all(|&position| position < level.extent);
        require(fits, "has a position out of range")?;
        places.extend(present.iter().map(|position| parent + position * level.stride));
    }
    Ok(places)
}

/// A union `SparseIndexVector`, whose type is in `field` and whose table is in the next.
fn index_vector(description: &Table, field: u16) -> Result<Vec<usize>> {
    Ok(match (description.number::<u8>(field)?, description.table(field + 1)?) {
        (1, Some(table)) => table.numbers::<u32>(0)?.into_iter().map(|index| index as usize).collect(),
        (2, Some(table)) => table.numbers::<u16>(0)?.into_iter().map(usize::from).collect(),
        (3, Some(table)) => table.numbers::<u8>(0)?.into_iter().map(usize::from).collect(),
        _ => return Err(damaged("a sparse tensor lacks its positions")),
    })
}
