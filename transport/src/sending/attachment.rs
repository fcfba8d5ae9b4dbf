use std::{sync::Arc, time::Duration};

use closedts_wire::clock::{PeerClocks, Relay, RoundTrip, StoreClock};

use super::Sending;
use crate::turns::Turn;

/// A store's clock, standing for the node's. Dropping it takes back what the store said, unless a
/// newer store has.
pub(crate) struct Attachment {
    sending: Arc<Sending>,
    turn: Turn,
    round_trip: RoundTrip,
}

impl Attachment {
    /// Check the store's identity first, so that a stranger does not end the rightful store's turn.
    pub(crate) fn begin(sending: &Arc<Sending>, max_clock_offset: Duration) -> Self {
        let mut clock = sending.clock.now();
        let turn = sending.attachments.take();
        start_over(sending, &mut clock, max_clock_offset);
        Self { sending: sending.clone(), turn, round_trip: RoundTrip::default() }
    }

    /// Takes the store's clock and gives the peers', unless a newer store has attached.
    pub(crate) fn compare(&mut self, store: Option<StoreClock>) -> Option<PeerClocks> {
        let mut clock = self.sending.clock.now();
        self.turn.is_open().then(|| clock.handle_store(&mut self.round_trip, store))
    }

    pub(crate) fn is_current(&self) -> bool {
        self.turn.is_open()
    }

    pub(crate) async fn replaced(&self) {
        self.turn.ended().await;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut clock = self.sending.clock.now();
        if self.turn.is_open() {
            start_over(&self.sending, &mut clock, Duration::ZERO);
        }
    }
}

fn start_over(sending: &Sending, clock: &mut Relay, max_clock_offset: Duration) {
    clock.forget_store();
    sending.adjust_lead(|policies| policies.handle_store_offset(max_clock_offset));
}
