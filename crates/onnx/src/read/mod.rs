//! Bytes to [`Model`]. Any input gives a model that keeps its guarantees, or an error.

mod calls;
mod cut;
mod damage;
mod external;
mod graph;
mod order;
mod tensor;

pub use cut::file_of_part;
pub(crate) use external::Storage;

use crate::proto::{Message, ModelProto};
use crate::{Error, Model, Result};
use bytes::Bytes;
use kilnc_nn::Part;

pub(crate) fn decode(bytes: Bytes, storage: &mut Storage, part: &Part) -> Result<Model> {
    assemble(bytes, storage, part)
        .map_err(|error| error.remedy("export the model again; if it was edited, undo that"))
}

fn assemble(bytes: Bytes, storage: &mut Storage, part: &Part) -> Result<Model> {
    let mut proto = match ModelProto::decode(bytes.clone()) {
        Ok(proto) => proto,
        Err(cause) => return Err(damage::diagnose(&bytes, Some(&cause))),
    };
    let Some(mut main) = proto.graph.take() else { return Err(damage::diagnose(&bytes, None)) };
    cut::apply(&mut main, part)?;
    let opsets = graph::opsets(&proto.opset_import, proto.ir_version)?;
    let graph = graph::Reader { storage, opsets: &opsets, in_function: false }.main(main)?;
    let mut model = Model {
        external_files: Vec::new(),
        producer: format!("{} {}", proto.producer_name, proto.producer_version).trim().to_owned(),
        ir_version: proto.ir_version,
        opsets,
        graph,
        functions: Default::default(),
    };
    for function in proto.functions {
        let name = (graph::domain(&function.domain), function.name.clone(), function.overload.clone());
        let place = format!("function '{}'", function.name);
        let mut opsets = model.opsets.clone();
        opsets.extend(function.opset_import.iter().map(|id| (graph::domain(&id.domain), id.version)));
        let mut reader = graph::Reader { storage, opsets: &opsets, in_function: true };
        let function = reader.function(function).map_err(|error| error.within(&place))?;
        if model.functions.insert(name, function).is_some() {
            return Err(Error::new(format!("{place} is defined twice")));
        }
    }
    calls::check(&model)?;
    Ok(Model { external_files: storage.files(), ..model })
}
