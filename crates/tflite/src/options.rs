//! A node's options, by the names that they have in TFLite's `schema.fbs`.

use crate::flatbuffer::{Number, Table};
use crate::model::Node;
use crate::reads::Reads;
use kilnc_ir::{Result, ensure};
use std::rc::Rc;

/// The type of a field, and its default where that can be other than zero.
#[derive(Clone, Copy)]
enum Type {
    /// A bool or an enumeration.
    Byte(u8),
    Int(i32),
    Float,
    /// A vector or a string.
    Vector,
}

type Field = (&'static str, Type);

const BYTE: Type = Type::Byte(0);
const INT: Type = Type::Int(0);
const ACTIVATION: Field = ("fused_activation_function", BYTE);
const ASYMMETRIC: Field = ("asymmetric_quantize_inputs", BYTE);
const BIAS_TYPE: Field = ("quantized_bias_type", BYTE);
const PADDING: Field = ("padding", BYTE);
const STRIDE_W: Field = ("stride_w", INT);
const STRIDE_H: Field = ("stride_h", INT);
const DILATION_W: Field = ("dilation_w_factor", Type::Int(1));
const DILATION_H: Field = ("dilation_h_factor", Type::Int(1));

/// The code of an operator's table in the union `BuiltinOptions`, and its fields in the order of their numbers.
#[rustfmt::skip]
fn schema(operator: &str) -> Option<(u16, &'static [Field])> {
    Some(match operator {
        "CONV_2D" => (1, &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_W, DILATION_H, BIAS_TYPE]),
        "DEPTHWISE_CONV_2D" => {
            (2, &[PADDING, STRIDE_W, STRIDE_H, ("depth_multiplier", INT), ACTIVATION, DILATION_W, DILATION_H])
        }
        "AVERAGE_POOL_2D" | "L2_POOL_2D" | "MAX_POOL_2D" => {
            (5, &[PADDING, STRIDE_W, STRIDE_H, ("filter_width", INT), ("filter_height", INT), ACTIVATION])
        }
        "SVDF" => (6, &[("rank", INT), ACTIVATION, ASYMMETRIC]),
        "FULLY_CONNECTED" => (8, &[
            ACTIVATION, ("weights_format", BYTE), ("keep_num_dims", BYTE), ASYMMETRIC, BIAS_TYPE,
            ("quant_spec", Type::Vector),
        ]),
        "SOFTMAX" => (9, &[("beta", Type::Float)]),
        "CONCATENATION" => (10, &[("axis", INT), ACTIVATION]),
        "ADD" => (11, &[ACTIVATION, ("pot_scale_int16", Type::Byte(1))]),
        "L2_NORMALIZATION" => (12, &[ACTIVATION]),
        "RESIZE_BILINEAR" => {
            (15, &[("new_height", INT), ("new_width", INT), ("align_corners", BYTE), ("half_pixel_centers", BYTE)])
        }
        "RESHAPE" => (17, &[("new_shape", Type::Vector)]),
        "SPACE_TO_DEPTH" => (19, &[("block_size", INT)]),
        "MUL" => (21, &[ACTIVATION]),
        "GATHER" => (23, &[("axis", INT), ("batch_dims", INT)]),
        "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_ANY" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_PROD" => {
            (27, &[("keep_dims", BYTE)])
        }
        "SUB" => (28, &[ACTIVATION, ("pot_scale_int16", Type::Byte(1))]),
        "DIV" => (29, &[ACTIVATION]),
        "SQUEEZE" => (30, &[("squeeze_dims", Type::Vector)]),
        "STRIDED_SLICE" => (32, &[
            ("begin_mask", INT), ("end_mask", INT), ("ellipsis_mask", INT), ("new_axis_mask", INT),
            ("shrink_axis_mask", INT), ("offset", BYTE),
        ]),
        "SPLIT" => (35, &[("num_splits", INT)]),
        "CAST" => (37, &[("in_data_type", BYTE), ("out_data_type", BYTE)]),
        "ARG_MAX" => (40, &[("output_type", BYTE)]),
        "TRANSPOSE_CONV" => (49, &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, BIAS_TYPE]),
        "SHAPE" => (55, &[("out_type", BYTE)]),
        "ARG_MIN" => (57, &[("output_type", BYTE)]),
        "PACK" => (59, &[("values_count", INT), ("axis", INT)]),
        "UNPACK" => (64, &[("num", INT), ("axis", INT)]),
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => (71, &[
            ACTIVATION, ("cell_clip", Type::Float), ("proj_clip", Type::Float), ("time_major", BYTE), ASYMMETRIC,
            ("diagonal_recurrent_tensors", BYTE),
        ]),
        "RESIZE_NEAREST_NEIGHBOR" => (74, &[("align_corners", BYTE), ("half_pixel_centers", BYTE)]),
        "LEAKY_RELU" => (75, &[("alpha", Type::Float)]),
        "MIRROR_PAD" => (77, &[("mode", BYTE)]),
        "SPLIT_V" => (79, &[("num_splits", INT)]),
        "IF" => (92, &[("then_subgraph_index", INT), ("else_subgraph_index", INT)]),
        "WHILE" => (93, &[("cond_subgraph_index", INT), ("body_subgraph_index", INT)]),
        "DEPTH_TO_SPACE" => (94, &[("block_size", INT)]),
        "BATCH_MATMUL" => (101, &[("adj_x", BYTE), ("adj_y", BYTE), ASYMMETRIC]),
        "CUMSUM" => (102, &[("exclusive", BYTE), ("reverse", BYTE)]),
        "CALL_ONCE" => (103, &[("init_subgraph_index", INT)]),
        "VAR_HANDLE" => (111, &[("container", Type::Vector), ("shared_name", Type::Vector)]),
        "GELU" => (116, &[("approximate", BYTE)]),
        _ => return None,
    })
}

/// Each method notes its option as read. A name that the operator does not have is a fault of the lowering.
#[derive(Clone)]
pub struct NodeOptions<'a> {
    table: Option<&'a Table>,
    fields: &'static [Field],
    reads: Rc<Reads>,
}

impl<'a> NodeOptions<'a> {
    pub fn new(node: &'a Node, reads: Rc<Reads>) -> Result<NodeOptions<'a>> {
        let table = node.options.as_ref().map(|(_, table)| table);
        let Some((code, fields)) = schema(&node.operator) else {
            return Ok(NodeOptions { table, fields: &[], reads });
        };
        if let Some((stored_code, _)) = node.options {
            ensure!(stored_code == code, "the node has the options of another operator");
        }
        Ok(NodeOptions { table, fields, reads })
    }

    /// The number and the type of a field.
    fn read(&self, name: &str) -> (u16, Type) {
        self.reads.note_option(name);
        let number = self.fields.iter().position(|field| field.0 == name);
        let number = number.unwrap_or_else(|| panic!("the operator has no option '{name}'"));
        (number as u16, self.fields[number].1)
    }

    fn number<T: Number>(&self, field: u16, default: T) -> Result<T> {
        self.table.map_or(Ok(default), |table| table.number_or(field, default))
    }

    /// An integer, or the code of an enumeration.
    pub fn int(&self, name: &str) -> Result<i64> {
        match self.read(name) {
            (field, Type::Byte(default)) => self.number(field, default).map(i64::from),
            (field, Type::Int(default)) => self.number(field, default).map(i64::from),
            _ => panic!("the option '{name}' is no integer"),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name)? != 0)
    }

    pub fn positive(&self, name: &str) -> Result<i64> {
        let value = self.int(name)?;
        ensure!(value > 0, "the option '{name}' is {value}, and must be positive");
        Ok(value)
    }

    pub fn float(&self, name: &str) -> Result<f32> {
        self.number(self.read(name).0, 0.0)
    }

    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        let (field, _) = self.read(name);
        let numbers = self.table.map_or(Ok(Vec::new()), |table| table.numbers::<i32>(field))?;
        Ok(numbers.into_iter().map(i64::from).collect())
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let (field, _) = self.read(name);
        self.table.map_or(Ok(String::new()), |table| table.text(field))
    }

    /// The names of the options that differ from their defaults. One of a later schema goes by its number.
    pub fn stated(&self) -> Result<Vec<String>> {
        let Some(table) = self.table else { return Ok(Vec::new()) };
        let mut names = Vec::new();
        for number in table.fields()? {
            let Some(&(name, field_type)) = self.fields.get(usize::from(number)) else {
                names.push(format!("number {number}"));
                continue;
            };
            let is_default = match field_type {
                Type::Byte(default) => table.number::<u8>(number)? == default,
                Type::Int(default) => table.number::<i32>(number)? == default,
                Type::Float => table.number::<f32>(number)? == 0.0,
                Type::Vector => table.bytes(number)?.is_empty(),
            };
            if !is_default {
                names.push(name.into());
            }
        }
        Ok(names)
    }
}
