use closedts_wire::Timestamp;

const KEPT: usize = 8;

/// Where a shared lease's older epochs ended, oldest first.
///
/// Without it, a node that keeps restarting would move the end of every old epoch along with its
/// newest, and no one could ever take its ranges. Each entry is true for ever, and leaving one out
/// only makes its epoch seem to end with the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PastEpochs([Option<EpochEnd>; KEPT]);

/// No epoch up to this one lasted beyond the expiration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EpochEnd {
    pub(crate) epoch: u64,
    pub(crate) expiration: Timestamp,
}

impl PastEpochs {
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = EpochEnd> {
        self.0.into_iter().flatten()
    }

    /// What the epoch cannot have lasted beyond, if it is one of these.
    pub(crate) fn end_of(&self, epoch: u64) -> Option<Timestamp> {
        self.iter().find(|end| epoch <= end.epoch).map(|end| end.expiration)
    }

    /// The newest epoch that is over. Its entry serves for the ones before it too.
    pub(crate) fn newest_expired(&self, now: Timestamp) -> u64 {
        self.iter().rfind(|end| end.expiration <= now).map_or(0, |end| end.epoch)
    }
}

/// If there are too many, the oldest stay. Dropping those instead would bring the starvation back.
impl FromIterator<EpochEnd> for PastEpochs {
    fn from_iter<I: IntoIterator<Item = EpochEnd>>(ends: I) -> Self {
        let mut ends = ends.into_iter().fuse();
        Self(std::array::from_fn(|_| ends.next()))
    }
}
