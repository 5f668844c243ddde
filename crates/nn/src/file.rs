//! Opens files, and says what a file is when it is no model.

use crate::{Error, Result, bail};
use bytes::Bytes;
use std::fs::File;
use std::path::Path;

pub fn map_file(path: &Path) -> Result<Bytes> {
    let unreadable = |cause: std::io::Error| Error::new(format!("cannot read the file: {cause}"));
    // Before opening it, because opening a pipe would wait for a writer.
    let metadata = path.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return Err(Error::new("this is a folder, not a file").remedy(folder_remedy(path)));
    } else if !metadata.is_file() {
        bail!("this is not a regular file");
    } else if metadata.len() == 0 {
        return Ok(Bytes::new());
    }
    let file = File::open(path).map_err(unreadable)?;
    // SAFETY: the mapping is read-only. Like any compiler, kilnc needs its inputs to stay as they are while it
    // runs.
    match unsafe { memmap2::Mmap::map(&file) } {
        Ok(mapping) => Ok(Bytes::from_owner(mapping)),
        Err(_) => std::fs::read(path).map(Bytes::from).map_err(unreadable),
    }
}

fn folder_remedy(folder: &Path) -> String {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    match entries
        .filter(|path| path.extension().is_some_and(|extension| extension == "onnx" || extension == "tflite"))
        .min()
    {
        Some(model) => format!("name the model itself, such as {}", model.display()),
        None if folder.join("saved_model.pb").exists() => {
            "convert this TensorFlow model with tf2onnx or the TFLite converter".into()
        }
        None => "name an .onnx or .tflite file".into(),
    }
}

pub fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs")
}

/// What a file is that was mistaken for a model, and the remedy.
pub fn recognise(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    const TORCH: &str = "export the model with torch.onnx.export";
    const KERAS: &str = "export the model with tf2onnx, or with model.export(path, format=\"onnx\")";
    const UNPACK: &str = "unpack it, and name the .onnx file inside";
    let head = &bytes[..bytes.len().min(4096)];
    let holds = |word: &[u8]| head.windows(word.len()).any(|window| window == word);
    let at = |offset: usize, word: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(word));
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    let is_text = !text.is_empty() && text.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
    Some(match () {
        () if is_lfs_pointer(head) => ("a Git LFS pointer", "fetch the real file with `git lfs pull`"),
        () if at(4, b"ORTM") => {
            ("a model in ONNX Runtime's own format", "use the .onnx file it was made from")
        }
        () if at(0, b"PK\x03\x04") && holds(b".pkl") => ("a PyTorch checkpoint (a zip archive)", TORCH),
        () if at(0, b"PK\x03\x04") && holds(b"keras") => ("a Keras model (a zip archive)", KERAS),
        () if at(0, b"PK\x03\x04") => (
            "a zip archive, such as a PyTorch checkpoint or a Keras model",
            "export the model to ONNX, or unpack the archive if it holds an .onnx file",
        ),
        () if at(0, b"\x89HDF") => ("an HDF5 file, such as a Keras model", KERAS),
        () if at(0, b"\x93NUMPY") => ("a NumPy array", "name the .onnx file"),
        () if at(0, b"GGUF") => ("a GGUF model", "export the original model to ONNX"),
        () if at(8, b"{\"") && at(4, &[0; 4]) => {
            ("a safetensors file (weights without a graph)", "load the weights, and export the model to ONNX")
        }
        () if matches!(head, [0x80, 2..=5, ..]) => (
            "a Python pickle, such as a PyTorch checkpoint or a scikit-learn model",
            "export the model with torch.onnx.export or skl2onnx",
        ),
        () if at(0, b"\x1f\x8b") || at(0, b"\xfd7zXZ") || at(0, b"\x28\xb5\x2f\xfd") || at(257, b"ustar") => {
            ("a compressed file or an archive", UNPACK)
        }
        () if is_text && text[0] == b'<' && !holds(b"ir_version") => {
            ("a web page (HTML or XML)", "download the raw file, not the page that shows it")
        }
        () if is_text => ("a text file", "save the model in binary form, with onnx.save"),
        () => return None,
    })
}
