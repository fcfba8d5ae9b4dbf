//! Long fault runs against real sidecars at a 10 ms interval. Each prints what it measured, and
//! panics if a bound is missed.

mod bare_quic;
pub mod bulk_work;
pub mod environment;
pub mod limits;
pub mod network;
mod rig;
pub mod scale;
pub mod slow_consumers;
pub mod soak;
