//! Times each tick from the leaseholder's closing a timestamp to a follower's being able to serve it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use closedts_node::{Node, Range, Read};
use parking_lot::Mutex;

use crate::measure::Latencies;

const NOTICE_STOP: Duration = Duration::from_millis(100);

/// A follower's replica of a range that is never written.
pub(crate) struct Probe {
    pub(crate) leaseholder: Node,
    pub(crate) policy: String,
    pub(crate) follower: Range,
}

impl Probe {
    pub(crate) fn run(&self, latencies: &Mutex<Latencies>, stop: &AtomicBool) {
        let mut closed = self.follower.closed();
        while !stop.load(Ordering::Relaxed) {
            let next = Read::at(closed.next());
            if let Ok(newer) = self.follower.wait_blocking(&next, Instant::now() + NOTICE_STOP) {
                // The target moves with the clock, so its lead over the timestamp is the latter's age.
                let target = self.leaseholder.target(&self.policy).unwrap_or_default();
                latencies.lock().record(target.since(newer));
                closed = newer;
            }
        }
    }
}
