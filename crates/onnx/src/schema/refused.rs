//! The operators that ONNX Runtime runs and kilnc does not, each with its reason.

use crate::Error;
use crate::model::Node;

pub struct Refusal {
    pub domain: &'static str,
    pub operators: Vec<&'static str>,
    pub reason: &'static str,
    pub remedy: &'static str,
}

pub fn all() -> impl Iterator<Item = Refusal> {
    include_str!("refused.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [domain, operators, reason, remedy] = line.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("a malformed refusal: {line}")
        };
        Refusal { domain, operators: operators.split(' ').collect(), reason, remedy }
    })
}

pub(super) fn find(node: &Node) -> Option<Error> {
    let refusal =
        all().find(|refusal| refusal.domain == node.domain && refusal.operators.contains(&&*node.op_type))?;
    Some(
        Error::new(format!("operator {} is not supported: {}", node.operator(), refusal.reason))
            .remedy(refusal.remedy),
    )
}
