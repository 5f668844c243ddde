//! What the user says about sizes and precision that the model leaves open.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// `--input-dim`. A key is a dimension's name, or `INPUT:AXIS`.
    pub input_dims: BTreeMap<String, u64>,
    /// `--max-dim`. Keys as above; `VALUE:AXIS` for any node's output bounds a size that depends on data.
    pub max_dims: BTreeMap<String, u64>,
    /// `--separate-dim`: the axes, as `INPUT:AXIS`, whose size need not be that of others with their name.
    pub separate_dims: BTreeSet<String>,
    /// `--input-value`: the text of each element, by input.
    pub input_values: BTreeMap<String, Vec<String>>,
    /// `--max-extent`: the capacity of every size that depends on data and has no other.
    pub max_extent: Option<u64>,
    /// `--max-sequence-length`: the capacity of input sequences, and of those whose length has no other bound.
    pub max_sequence_length: u64,
    /// `--max-string-bytes`: the capacity of each string of an input.
    pub max_string_bytes: u64,
    /// `--sequence-element-shape`, by input.
    pub sequence_element_shapes: BTreeMap<String, Vec<ElementExtent>>,
    /// `--fp16-accumulation-strategy simple`: no node on `F16` hands on more precision than that.
    pub rounds_every_half: bool,
    /// `--quantized-io`.
    pub quantized_io: bool,
    /// Whether `--requantize` asks for TFLite Micro's arithmetic, if it is given.
    pub exact_requantization: Option<bool>,
    /// `--replaceable-weights`.
    pub numbers: kilnc_ir::Numbers,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            input_dims: BTreeMap::new(),
            max_dims: BTreeMap::new(),
            separate_dims: BTreeSet::new(),
            input_values: BTreeMap::new(),
            max_extent: None,
            max_sequence_length: 32,
            max_string_bytes: 256,
            sequence_element_shapes: BTreeMap::new(),
            rounds_every_half: false,
            quantized_io: false,
            exact_requantization: None,
            numbers: Default::default(),
        }
    }
}

impl Options {
    /// Whether `--input-dim` or `--max-dim` is given.
    pub fn gives_sizes(&self) -> bool {
        !self.input_dims.is_empty() || !self.max_dims.is_empty()
    }

    /// Whether one of those names a dimension.
    pub fn gives_size_of(&self, dimension: &str) -> bool {
        self.input_dims.contains_key(dimension) || self.max_dims.contains_key(dimension)
    }
}

/// One axis of the tensors in an input sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementExtent {
    Exactly(u64),
    UpTo(u64),
}

impl ElementExtent {
    /// Reads a shape such as `[<=100,4]`. The brackets are optional.
    pub fn parse_shape(text: &str) -> Option<Vec<ElementExtent>> {
        let text = text.trim();
        let inner = text.strip_prefix('[').map_or(Some(text), |rest| rest.strip_suffix(']'))?.trim();
        let extent = |word: &str| match word.trim().strip_prefix("<=") {
            Some(bound) => bound.trim().parse().ok().map(ElementExtent::UpTo),
            None => word.trim().parse().ok().map(ElementExtent::Exactly),
        };
        if inner.is_empty() { Some(Vec::new()) } else { inner.split(',').map(extent).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::ElementExtent::{self, *};

    #[test]
    fn element_shapes_parse() {
        assert_eq!(ElementExtent::parse_shape("[<=100, 4]"), Some(vec![UpTo(100), Exactly(4)]));
        assert_eq!(ElementExtent::parse_shape("[]"), Some(vec![]));
        assert_eq!(ElementExtent::parse_shape("[3"), None);
        assert_eq!(ElementExtent::parse_shape("3,-1"), None);
    }
}
