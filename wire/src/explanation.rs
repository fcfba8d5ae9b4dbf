use std::fmt;

use crate::{Lai, NodeId, Timestamp};

/// Why a replica has the closed timestamp that it has. It displays as its sentence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    /// What the replica has applied, if there is one.
    pub applied: Option<Lai>,
    /// The newest timestamp that it can serve.
    pub closed: Timestamp,
    /// Where that came from.
    pub source: String,
    /// What holds it back, as a word for programs, or `none`.
    pub cause: String,
    /// The same, for a person.
    pub sentence: String,
    /// The connected node that leads the range.
    pub sender: Option<NodeId>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}
