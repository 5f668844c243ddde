//! External data, which only ever comes from the model's own folder.

use crate::proto::TensorProto;
use crate::{Error, Result, bail};
use bytes::Bytes;
use kilnc_nn::file::{is_lfs_pointer, map_file};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

/// Where a file's tensors get their bytes.
#[derive(Default)]
pub(crate) struct Storage {
    /// The file that names the data; `None` for a model in memory.
    owner: Option<PathBuf>,
    mapped: BTreeMap<String, Bytes>,
    pub(super) densified_bytes: u64,
}

impl Storage {
    pub(crate) fn beside(owner: &Path) -> Storage {
        Storage { owner: Some(owner.to_owned()), ..Storage::default() }
    }

    /// The files that were read so far.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let folder = self.owner.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        self.mapped.keys().map(|location| folder.join(location)).collect()
    }

    /// The tensor's part of its file; `needed_bytes` stands in for a length that is not given.
    pub(super) fn external(&mut self, tensor: &TensorProto, needed_bytes: usize) -> Result<Bytes> {
        let mut keys = BTreeSet::new();
        if let Some(repeated) = tensor.external_data.iter().find(|entry| !keys.insert(&entry.key)) {
            // Readers disagree on which entry counts, and so on which bytes are the weights.
            return Err(Error::new(format!("its external data gives the key '{}' twice", repeated.key))
                .remedy("keep the entry that is meant, or export the model again"));
        }
        let entry = |key: &str| tensor.external_data.iter().find(|e| e.key == key).map(|e| e.value.as_str());
        let number = |key: &str, default: usize| match entry(key).map(|text| (text, text.trim().parse())) {
            None => Ok(default),
            Some((_, Ok(value))) => Ok(value),
            Some((text, Err(_))) => bail!("the {key} of its external data is '{text}', not a count of bytes"),
        };
        let Some(location) = entry("location") else { bail!("its external data has no location") };
        let offset = number("offset", 0)?;
        let length = number("length", needed_bytes)?;
        if !self.mapped.contains_key(location) {
            self.mapped.insert(location.to_owned(), self.open(location)?);
        }
        let file = &self.mapped[location];
        match offset.checked_add(length).filter(|&end| end <= file.len()) {
            Some(end) => Ok(file.slice(offset..end)),
            None => Err(Error::new(format!(
                "external data file '{location}' is truncated: it has {} bytes, and {length} are needed at offset {offset}",
                file.len()
            ))
            .remedy("download or export it again")),
        }
    }

    fn open(&self, location: &str) -> Result<Bytes> {
        let Some(owner) = &self.owner else {
            return Err(Error::new(format!("external data file '{location}' cannot be found from memory"))
                .remedy("load the model from its file"));
        };
        let outside = |how: &str| {
            Error::new(format!("external data file '{location}' {how} outside the model's folder"))
                .remedy("put the data beside the model, and save the model with a plain relative location")
        };
        if !Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside("has a path that may lead"));
        }
        let folder = owner.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let named = folder.join(location);
        let real = named.canonicalize().map_err(|cause| {
            Error::new(format!("cannot read external data file '{location}': {cause}"))
                .remedy("copy it into the model's folder; the exporter wrote it beside the .onnx file")
        })?;
        let in_folder = folder.canonicalize().is_ok_and(|folder| real.starts_with(folder));
        // A Hugging Face cache links the model and its data into one folder of blobs.
        let in_same_store = owner.is_symlink()
            && named.is_symlink()
            && owner.canonicalize().is_ok_and(|owner| owner.parent() == real.parent());
        if !in_folder && !in_same_store {
            return Err(outside("is a link that leads"));
        }
        let bytes =
            map_file(&real).map_err(|error| error.within(format!("external data file '{location}'")))?;
        if is_lfs_pointer(&bytes) {
            return Err(Error::new(format!("external data file '{location}' is a Git LFS pointer"))
                .remedy("fetch the real file with `git lfs pull`"));
        }
        Ok(bytes)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::proto::EntryProto;
    use std::os::unix::fs::symlink;

    fn read(model: &Path, entries: &[(&str, &str)]) -> Result<Bytes> {
        let entry = |&(key, value): &(&str, &str)| EntryProto { key: key.into(), value: value.into() };
        let tensor = TensorProto { external_data: entries.iter().map(entry).collect(), ..Default::default() };
        Storage::beside(model).external(&tensor, 2)
    }

    #[test]
    fn data_comes_only_from_the_folder_or_the_store() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        for folder in ["blobs", "snapshot"] {
            std::fs::create_dir(at(folder)).unwrap();
        }
        for file in ["blobs/1", "blobs/2", "other", "snapshot/plain.onnx", "snapshot/near"] {
            std::fs::write(at(file), b"abcd").unwrap();
        }
        symlink("../blobs/1", at("snapshot/linked.onnx")).unwrap();
        symlink("../blobs/2", at("snapshot/stored")).unwrap();
        symlink("../other", at("snapshot/stray")).unwrap();
        let plain = at("snapshot/plain.onnx");
        let linked = at("snapshot/linked.onnx");

        assert_eq!(read(&plain, &[("location", "./near"), ("offset", "1")]).unwrap(), "bc");
        assert_eq!(read(&linked, &[("location", "stored")]).unwrap(), "ab");
        let absolute = at("other").display().to_string();
        for (model, location) in
            [(&plain, "stored"), (&linked, "stray"), (&plain, "../other"), (&plain, &absolute)]
        {
            assert!(
                read(model, &[("location", location)]).unwrap_err().cause().contains("outside"),
                "{location}"
            );
        }
        let past_the_end = [("location", "near"), ("offset", "18446744073709551615")];
        assert!(read(&plain, &past_the_end).unwrap_err().cause().contains("truncated"));
        assert!(read(&plain, &[("location", "gone")]).unwrap_err().cause().contains("'gone'"));
    }

    #[test]
    fn a_repeated_key_is_refused() {
        for key in ["location", "offset", "length"] {
            let entries = [("location", "w"), ("offset", "0"), ("length", "2"), (key, "1")];
            let error = read(Path::new("model.onnx"), &entries).unwrap_err();
            assert!(error.cause().contains(&format!("'{key}' twice")), "{error}");
        }
    }

    #[test]
    fn files_that_were_read_are_listed_once() {
        let root = tempfile::tempdir().unwrap();
        let mut storage = Storage::beside(&root.path().join("model.onnx"));
        for location in ["b", "a", "b"] {
            std::fs::write(root.path().join(location), b"ab").unwrap();
            let external_data = vec![EntryProto { key: "location".into(), value: location.into() }];
            storage.external(&TensorProto { external_data, ..Default::default() }, 2).unwrap();
        }
        assert_eq!(storage.files(), ["a", "b"].map(|name| root.path().join(name)));
    }
}
