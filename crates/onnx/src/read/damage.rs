//! Says why bytes are no ONNX model.

use crate::{Error, limits};
use kilnc_nn::file::recognise;

/// Explains bytes that did not decode, or decoded to a message without a graph.
pub(super) fn diagnose(bytes: &[u8], cause: Option<&prost::DecodeError>) -> Error {
    const DOWNLOAD: &str = "download or export the model again";
    if bytes.is_empty() {
        return Error::new("the file is empty").remedy(DOWNLOAD);
    }
    if let Some((what, remedy)) = recognise(bytes) {
        return Error::new(format!("this is {what}, not an ONNX or TFLite model")).remedy(remedy);
    }
    let Some(cause) = cause.map(ToString::to_string) else {
        return Error::new("the file holds no graph: it is not an ONNX model, or is cut off")
            .remedy(DOWNLOAD);
    };
    // Every exporter writes `ir_version` first.
    let starts_like_onnx = bytes[0] == 0x08;
    if is_nested_too_deeply(bytes) {
        too_deep()
    } else if starts_like_onnx && fields(bytes).1 {
        Error::new(format!("the file is truncated: it ends after {} bytes, inside a field", bytes.len()))
            .remedy(DOWNLOAD)
    } else if starts_like_onnx {
        Error::new("the file is corrupt or truncated").note(cause).remedy(DOWNLOAD)
    } else {
        Error::new("this is not an ONNX or TFLite model, or it is corrupt").note(cause).remedy(DOWNLOAD)
    }
}

pub(super) fn too_deep() -> Error {
    Error::new(format!("subgraphs are nested deeper than the limit of {}", limits::GRAPH_NESTING))
        .remedy("flatten the model's control flow")
}

/// The numbers and contents of a message's fields that have a length, and whether it ends inside a field.
fn fields(mut message: &[u8]) -> (Vec<(usize, &[u8])>, bool) {
    let mut found = Vec::new();
    while !message.is_empty() {
        let Ok(key) = prost::decode_length_delimiter(&mut message) else { return (found, true) };
        let length = match key & 7 {
            0 => prost::decode_length_delimiter(&mut message).map(|_| 0),
            1 => Ok(8),
            2 => prost::decode_length_delimiter(&mut message),
            5 => Ok(4),
            _ => break,
        };
        let Some((contents, rest)) = length.ok().and_then(|length| message.split_at_checked(length)) else {
            return (found, true);
        };
        found.extend((key & 7 == 2).then_some((key >> 3, contents)));
        message = rest;
    }
    (found, false)
}

fn is_nested_too_deeply(model: &[u8]) -> bool {
    fn inside<'a>(messages: Vec<&'a [u8]>, path: &[usize]) -> Vec<&'a [u8]> {
        path.iter().fold(messages, |messages, &number| {
            let all = messages.into_iter().flat_map(|message| fields(message).0);
            all.filter(|field| field.0 == number).map(|field| field.1).collect()
        })
    }
    // The nodes of the graph and of the functions, and from a node to those of its subgraphs.
    let outermost = [inside(vec![model], &[7, 1]), inside(vec![model], &[25, 7])].concat();
    !(0..limits::GRAPH_NESTING).fold(outermost, |nodes, _| inside(nodes, &[5, 6, 1])).is_empty()
}

#[cfg(test)]
mod tests {
    use crate::Model;

    #[test]
    fn mistaken_files_are_named() {
        let cases: [(&[u8], &str); 9] = [
            (b"", "empty"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
            (b"\n<!DOCTYPE html><html>", "web page"),
            (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch"),
            (b"\x89HDF\r\n\x1a\n", "Keras"),
            (b"\x40\0\0\0\0\0\0\0{\"w\":{", "safetensors"),
            (b"\x80\x04\x95", "pickle"),
            (b"\x08\x08\x3a\x7f\x0a", "truncated"),
            (b"\x08\x08", "no graph"),
        ];
        for (bytes, expected) in cases {
            let message = Model::read(bytes, None).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
        let folder = tempfile::tempdir().unwrap();
        assert!(kilnc_nn::file::map_file(folder.path()).unwrap_err().cause().contains("folder"));
    }
}
