//! The native half of the Python package. `python/closedts/_native.pyi` has its types, and is checked against it.

mod cluster;
mod error;
mod functions;
mod keeper;
mod locks;
mod node;
mod own;
mod pending;
mod present;
mod range;
mod read;
mod replicated;
mod router;
mod write;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        cluster::Cluster,
        functions::{from_hybrid, from_oracle, log_to_stderr, to_oracle},
        keeper::{Duty, Keeper},
        locks::{Lock, LockEnded, LockRaised, Locks},
        node::{Node, Status},
        own::{OwnLease, OwnRange, OwnState, Submitted},
        pending::{LoopPoller, Pending},
        present::{Limits, Permit, Request, Uncertainty},
        range::{Range, Snapshot, Step},
        read::{Explanation, Read, Replica},
        replicated::{Applied, Command, Lease, LeaseRecord, LeaseRequest, RangeState},
        router::Router,
        write::Write,
    };
}
