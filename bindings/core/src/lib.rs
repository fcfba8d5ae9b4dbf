//! What the C and Python bindings share. It holds no rule: it gives `closedts-node`'s errors codes,
//! makes its waits fit other languages' event loops, and keeps a node together with its transport.

mod failure;
mod host;
mod poller;
mod step;
mod waits;

pub use failure::{Code, Failure};
pub use host::{Host, TestCluster, log_to_stderr};
pub use poller::{Poller, block};
pub use step::{Step, absorb};
pub use waits::{Asking, Reading, Timestamps, poll_duty};
