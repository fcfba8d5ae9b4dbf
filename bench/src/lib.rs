//! The load generator: synthetic stores that use the node library through real transports.
//!
//! The stores live in one process and keep no data. Their promises are made up, and a promise
//! cannot be revoked, so never point this at a cluster that holds real ranges.

mod checker;
mod cluster;
mod measure;
mod propagation;
mod rates;
mod run;
mod schedule;
mod traffic;
mod workload;

pub use measure::{Percentiles, Sample, Summary};
pub use rates::{Rate, Rates};
pub use run::{LoadError, Run};
pub use workload::{Ids, Leases, Skew, Workload, any_lai, range_ids};
