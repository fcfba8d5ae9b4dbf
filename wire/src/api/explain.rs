//! The answer to `Explain`.

use crate::{Explanation, Lai, NodeId, Timestamp, api};

impl From<Explanation> for api::Explanation {
    fn from(Explanation { applied, closed, source, cause, sentence, sender }: Explanation) -> Self {
        let (applied_lai, sender) = (applied.map(|lai| lai.0), sender.map(|node| node.0));
        Self { applied_lai, closed: closed.0, source, cause, sentence, sender }
    }
}

impl From<api::Explanation> for Explanation {
    fn from(answer: api::Explanation) -> Self {
        let api::Explanation { applied_lai, closed, source, cause, sentence, sender } = answer;
        let (applied, sender) = (applied_lai.map(Lai), sender.map(NodeId));
        Self { applied, closed: Timestamp(closed), source, cause, sentence, sender }
    }
}
