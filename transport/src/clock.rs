use std::{sync::Arc, time::Duration};

use closedts_wire::{
    NodeId, Timestamp,
    clock::{Relay, SteadyClock},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

/// A [`Relay`] on the system's clocks. Clones share it.
#[derive(Clone)]
pub struct SharedClock(Arc<(SteadyClock, Mutex<Relay>)>);

impl SharedClock {
    /// For a transport that is starting, with this many peers.
    pub fn new(max_offset: Duration, peers: usize) -> Self {
        let steady = SteadyClock::system(Timestamp::wall);
        let relay = Relay::new(max_offset, peers, steady.sample(Timestamp::wall));
        Self(Arc::new((steady, Mutex::new(relay))))
    }

    /// The relay, as of now.
    pub fn now(&self) -> MutexGuard<'_, Relay> {
        let (steady, relay) = &*self.0;
        let mut relay = relay.lock();
        // Under the lock, or a sample from before a step could follow one from after it.
        relay.handle_sample(steady.sample(Timestamp::wall));
        relay
    }
}

/// When a node next ticks. Being woken costs a peer more than taking a tick does, so nodes tick
/// together, as nearly as their clocks agree. A group has as many as a small socket buffer holds ticks.
pub fn next_tick_of(node: NodeId, interval: Duration) -> Instant {
    const GROUPS: u32 = 4;
    const GROUP_SIZE: u64 = 256;
    let group = (node.0 / GROUP_SIZE % u64::from(GROUPS)) as u32;
    next_multiple_after(interval / GROUPS * group, interval)
}

/// When the wall clock will next show `offset` past a whole number of periods.
pub(crate) fn next_multiple_after(offset: Duration, period: Duration) -> Instant {
    let past = u128::from((Timestamp::wall() - offset).0) % period.as_nanos();
    Instant::now() + period - Duration::from_nanos(past as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_tick_in_four_groups_that_share_the_interval() {
        let hour = Duration::from_secs(3600);
        let ticks =
            [1, 255, 256, 512, 999, 1024].map(|node| next_tick_of(NodeId(node), hour) + 2 * hour);
        let quarters_later =
            |tick: Instant| (tick - (ticks[0] - 2 * hour)).div_duration_f64(hour / 4).round();
        assert_eq!(ticks.map(|tick| quarters_later(tick) as u64 % 4), [0, 0, 1, 2, 3, 0]);
    }
}
