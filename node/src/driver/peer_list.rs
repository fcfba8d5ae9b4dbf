use closedts_wire::PeerAddress;

/// A list of the store's peers, and how often one had been set by then.
type Versioned = (Vec<PeerAddress>, u64);

/// Gets the store's newest list of peers to each transport.
#[derive(Default)]
pub(super) struct PeerList {
    /// The last that this transport was given.
    sent: Versioned,
    /// The last that any transport accepted.
    accepted: Versioned,
    /// The version of the last that one refused.
    refused: u64,
}

impl PeerList {
    pub(super) fn poll(&mut self, newest: &Versioned) -> Option<Vec<PeerAddress>> {
        // A new transport is likely to refuse the newest too, and must then have one to keep.
        let needs_fallback = self.refused > self.accepted.1 && self.sent.1 < self.accepted.1;
        let next = if needs_fallback { &self.accepted } else { newest };
        (self.sent.1 != next.1).then(|| {
            self.sent = next.clone();
            next.0.clone()
        })
    }

    /// Returns whether the answer is news, and not about a list that a newer one has followed.
    pub(super) fn handle_answer(&mut self, is_accepted: bool) -> bool {
        let is_news = self.sent.1 >= self.refused;
        match is_accepted {
            true => self.accepted = self.sent.clone(),
            false => self.refused = self.refused.max(self.sent.1),
        }
        is_news
    }

    pub(super) fn forget_transport(&mut self) {
        self.sent = Versioned::default();
    }
}
