//! Elements narrower than a byte, to and from the stream of bits that the interface carries.

use kilnc_ir::{BinaryOp, Builder, Elem, Index, Value, at, reduce, shape};

/// The buffer for an input, and the tensor that it holds.
pub(super) fn unpacked(builder: &mut Builder, elem: Elem, shape: &[Index]) -> (Value, Value) {
    let bits = elem.bits() as i64;
    if bits >= 8 {
        let value = Value::new(elem, shape);
        return (value.clone(), value);
    }
    let length = (Index::product(shape) * bits).div_ceil(8);
    let packed = Value::new(Elem::U8, &shape![&length]);
    let value = builder.compute(elem, shape, |at| {
        let first_bit = Index::flatten(at, shape) * bits;
        let byte = |position: Index| at!(packed[position]).cast(Elem::U32);
        let mut window = byte(&first_bit / 8);
        if 8 % bits != 0 {
            window = window | (byte((&first_bit / 8 + 1).least(&length - 1)) << 8);
        }
        ((window >> (first_bit % 8)) & ((1 << bits) - 1)).cast(Elem::U8).bitcast(elem)
    });
    (packed, value)
}

/// The buffer for an output. Bits past the last element are zero.
pub(super) fn packed(builder: &mut Builder, value: &Value) -> Value {
    let bits = value.elem().bits() as i64;
    let count = value.count();
    if bits >= 8 {
        return value.clone();
    }
    builder.compute(Elem::U8, &shape![(&count * bits).div_ceil(8)], |at| {
        let first_bit = &at[0] * 8;
        let gathered = reduce(BinaryOp::Or, &shape![(8 + bits - 1) / bits], |k| {
            let position = &first_bit / bits + &k[0];
            let code = value.at_flat(&position).bitcast(Elem::U8).cast(Elem::U32) & ((1 << bits) - 1);
            position.below(&count).select(code << (&k[0] * bits), 0)
        });
        gathered >> (first_bit % bits)
    })
}
