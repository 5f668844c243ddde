//! A node's options, by the names that they have in TFLite's `schema.fbs`.

use crate::flatbuffer::{Number, Table};
use crate::model::{Node, SECOND_UNION};
use crate::reads::Reads;
use kilnc_ir::{Result, ensure};
use std::rc::Rc;

/// The type of a field, and its default where that can be other than zero.
#[derive(Clone, Copy)]
enum Type {
    /// A bool or an enumeration.
    Byte(u8),
    Int(i32),
    Long,
    Float,
    /// A vector or a string.
    Vector,
}

type Field = (&'static str, Type);

const BYTE: Type = Type::Byte(0);
const INT: Type = Type::Int(0);
const FLOAT: Type = Type::Float;
const VECTOR: Type = Type::Vector;
const CELL_CLIP: Field = ("cell_clip", FLOAT);
const PROJECTION_CLIP: Field = ("proj_clip", FLOAT);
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
        "LSH_PROJECTION" => (4, &[("type", BYTE)]),
        "AVERAGE_POOL_2D" | "L2_POOL_2D" | "MAX_POOL_2D" => {
            (5, &[PADDING, STRIDE_W, STRIDE_H, ("filter_width", INT), ("filter_height", INT), ACTIVATION])
        }
        "SVDF" => (6, &[("rank", INT), ACTIVATION, ASYMMETRIC]),
        "RNN" => (7, &[ACTIVATION, ASYMMETRIC]),
        "FULLY_CONNECTED" => (8, &[
            ACTIVATION, ("weights_format", BYTE), ("keep_num_dims", BYTE), ASYMMETRIC, BIAS_TYPE,
            ("quant_spec", VECTOR),
        ]),
        "SOFTMAX" => (9, &[("beta", FLOAT)]),
        "CONCATENATION" => (10, &[("axis", INT), ACTIVATION]),
        "ADD" => (11, &[ACTIVATION, ("pot_scale_int16", Type::Byte(1))]),
        "L2_NORMALIZATION" => (12, &[ACTIVATION]),
        "LOCAL_RESPONSE_NORMALIZATION" => (13, &[("radius", INT), ("bias", FLOAT), ("alpha", FLOAT), ("beta", FLOAT)]),
        "LSTM" => (14, &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, ("kernel_type", BYTE), ASYMMETRIC]),
        "RESIZE_BILINEAR" => {
            (15, &[("new_height", INT), ("new_width", INT), ("align_corners", BYTE), ("half_pixel_centers", BYTE)])
        }
        "RESHAPE" => (17, &[("new_shape", VECTOR)]),
        "SPACE_TO_DEPTH" => (19, &[("block_size", INT)]),
        "EMBEDDING_LOOKUP_SPARSE" => (20, &[("combiner", BYTE)]),
        "MUL" => (21, &[ACTIVATION]),
        "GATHER" => (23, &[("axis", INT), ("batch_dims", INT)]),
        "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_ANY" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_PROD" => {
            (27, &[("keep_dims", BYTE)])
        }
        "SUB" => (28, &[ACTIVATION, ("pot_scale_int16", Type::Byte(1))]),
        "DIV" => (29, &[ACTIVATION]),
        "SQUEEZE" => (30, &[("squeeze_dims", VECTOR)]),
        "UNIDIRECTIONAL_SEQUENCE_RNN" => (31, &[("time_major", BYTE), ACTIVATION, ASYMMETRIC]),
        "STRIDED_SLICE" => (32, &[
            ("begin_mask", INT), ("end_mask", INT), ("ellipsis_mask", INT), ("new_axis_mask", INT),
            ("shrink_axis_mask", INT), ("offset", BYTE),
        ]),
        "SPLIT" => (35, &[("num_splits", INT)]),
        "CAST" => (37, &[("in_data_type", BYTE), ("out_data_type", BYTE)]),
        "ARG_MAX" => (40, &[("output_type", BYTE)]),
        "TRANSPOSE_CONV" => (49, &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, BIAS_TYPE]),
        "SPARSE_TO_DENSE" => (50, &[("validate_indices", BYTE)]),
        "SHAPE" => (55, &[("out_type", BYTE)]),
        "ARG_MIN" => (57, &[("output_type", BYTE)]),
        "FAKE_QUANT" => (58, &[("min", FLOAT), ("max", FLOAT), ("num_bits", INT), ("narrow_range", BYTE)]),
        "PACK" => (59, &[("values_count", INT), ("axis", INT)]),
        "ONE_HOT" => (61, &[("axis", INT)]),
        "UNPACK" => (64, &[("num", INT), ("axis", INT)]),
        "BIDIRECTIONAL_SEQUENCE_LSTM" => (69, &[
            ACTIVATION, CELL_CLIP, PROJECTION_CLIP, ("merge_outputs", BYTE), ("time_major", Type::Byte(1)), ASYMMETRIC,
        ]),
        "BIDIRECTIONAL_SEQUENCE_RNN" => (70, &[("time_major", BYTE), ACTIVATION, ("merge_outputs", BYTE), ASYMMETRIC]),
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => (71, &[
            ACTIVATION, CELL_CLIP, PROJECTION_CLIP, ("time_major", BYTE), ASYMMETRIC,
            ("diagonal_recurrent_tensors", BYTE),
        ]),
        "RESIZE_NEAREST_NEIGHBOR" => (74, &[("align_corners", BYTE), ("half_pixel_centers", BYTE)]),
        "LEAKY_RELU" => (75, &[("alpha", FLOAT)]),
        "MIRROR_PAD" => (77, &[("mode", BYTE)]),
        "SPLIT_V" => (79, &[("num_splits", INT)]),
        "UNIQUE" => (80, &[("idx_out_type", Type::Byte(2))]),
        "REVERSE_SEQUENCE" => (87, &[("seq_dim", INT), ("batch_dim", INT)]),
        "IF" => (92, &[("then_subgraph_index", INT), ("else_subgraph_index", INT)]),
        "WHILE" => (93, &[("cond_subgraph_index", INT), ("body_subgraph_index", INT)]),
        "DEPTH_TO_SPACE" => (94, &[("block_size", INT)]),
        "BATCH_MATMUL" => (101, &[("adj_x", BYTE), ("adj_y", BYTE), ASYMMETRIC]),
        "CUMSUM" => (102, &[("exclusive", BYTE), ("reverse", BYTE)]),
        "CALL_ONCE" => (103, &[("init_subgraph_index", INT)]),
        "CONV_3D" | "CONV_3D_TRANSPOSE" => (106, &[
            PADDING, ("stride_d", INT), STRIDE_W, STRIDE_H, ACTIVATION, ("dilation_d_factor", Type::Int(1)), DILATION_W,
            DILATION_H,
        ]),
        "VAR_HANDLE" => (111, &[("container", VECTOR), ("shared_name", VECTOR)]),
        "MULTINOMIAL" | "RANDOM_STANDARD_NORMAL" | "RANDOM_UNIFORM" => {
            (114, &[("seed", Type::Long), ("seed2", Type::Long)])
        }
        "BUCKETIZE" => (115, &[("boundaries", VECTOR)]),
        "GELU" => (116, &[("approximate", BYTE)]),
        "STABLEHLO_SCATTER" => (SECOND_UNION + 7, &[
            ("indices_are_sorted", BYTE), ("update_window_dims", VECTOR), ("inserted_window_dims", VECTOR),
            ("scatter_dims_to_operand_dims", VECTOR), ("index_vector_dim", Type::Long), ("unique_indices", BYTE),
            ("update_computation_subgraph_index", INT),
        ]),
        "STABLEHLO_PAD" => (SECOND_UNION + 10, &[
            ("edge_padding_low", VECTOR), ("edge_padding_high", VECTOR), ("interior_padding", VECTOR),
        ]),
        "STABLEHLO_REDUCE_WINDOW" => (SECOND_UNION + 13, &[
            ("window_dimensions", VECTOR), ("window_strides", VECTOR), ("base_dilations", VECTOR),
            ("window_dilations", VECTOR), ("padding", VECTOR), ("body_subgraph_index", INT),
        ]),
        "STABLEHLO_GATHER" => (SECOND_UNION + 16, &[
            ("offset_dims", VECTOR), ("collapsed_slice_dims", VECTOR), ("start_index_map", VECTOR),
            ("index_vector_dim", Type::Long), ("slice_sizes", VECTOR), ("indices_are_sorted", BYTE),
        ]),
        "STABLEHLO_RNG_BIT_GENERATOR" => (SECOND_UNION + 19, &[("algorithm", BYTE)]),
        "REDUCE_WINDOW" => (SECOND_UNION + 20, &[("reduce_function", INT)]),
        "STABLEHLO_COMPOSITE" => (SECOND_UNION + 21, &[
            ("name", VECTOR), ("decomposition_subgraph_index", INT), ("composite_attributes", VECTOR),
            ("composite_attributes_format", BYTE), ("version", INT),
        ]),
        "STABLEHLO_CASE" => (SECOND_UNION + 23, &[("branch_subgraph_indices", VECTOR)]),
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
            (field, Type::Long) => self.number(field, 0),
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

    fn vector<T: Number>(&self, name: &str) -> Result<Vec<T>> {
        let (field, _) = self.read(name);
        self.table.map_or(Ok(Vec::new()), |table| table.numbers(field))
    }

    /// A vector whose numbers have 32 bits.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        Ok(self.vector::<i32>(name)?.into_iter().map(i64::from).collect())
    }

    pub fn longs(&self, name: &str) -> Result<Vec<i64>> {
        self.vector(name)
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f32>> {
        self.vector(name)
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
                Type::Long => table.number::<i64>(number)? == 0,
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
