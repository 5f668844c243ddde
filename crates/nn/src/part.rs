//! The part of a model that is compiled. It is chosen while the file is read, so that the rest may hold anything.

use crate::{Error, Result};

/// The default is the whole of the main graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// `--signature`.
    pub signature: Option<String>,
    /// `--cut-at`: the values that become the outputs, in this order.
    pub cut_at: Vec<String>,
}

impl Part {
    /// Refuses a cut at a value that is not among `names`, or twice at one.
    pub fn check_cuts(&self, names: &[&str]) -> Result<()> {
        const NAMES_SHOWN: usize = 5;
        for (n, cut) in self.cut_at.iter().enumerate() {
            if self.cut_at[..n].contains(cut) {
                return Err(Error::new(format!("--cut-at names '{cut}' twice")).remedy("name it once"));
            }
            if names.contains(&cut.as_str()) {
                continue;
            }
            let wanted = cut.to_lowercase();
            let similar = names.iter().filter(|name| name.to_lowercase().contains(&wanted));
            let similar = Vec::from_iter(similar.take(NAMES_SHOWN).map(|name| format!("'{name}'")));
            let remedy = if similar.is_empty() {
                "name an output of a node of the main graph, and not the node itself".into()
            } else {
                format!("give the whole name, such as {}", similar.join(" or "))
            };
            return Err(
                Error::new(format!("--cut-at names '{cut}', and the model has no such value")).remedy(remedy)
            );
        }
        Ok(())
    }
}
