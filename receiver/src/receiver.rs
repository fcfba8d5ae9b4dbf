use closedts_wire::{
    AppliedWrites, Delta, NodeId, Sizes, Update,
    feed::{Change, Feed, Feeding, Subscription},
};

use crate::{BadDelta, Findings, Ingest, audit::Auditor};

/// An [`Ingest`] whose changes also go to a [feed](Feeding) for copies of its table, and to the auditor.
#[derive(Default)]
pub struct Receiver {
    ingest: Ingest,
    feed: Feed,
    /// The auditor, and how many audits keep it on.
    auditor: Option<(Auditor, usize)>,
    findings: Findings,
}

impl Receiver {
    /// A receiver that writes to this table.
    pub fn new(ingest: Ingest, sizes: Sizes) -> Self {
        Self { ingest, feed: Feed::new(sizes), auditor: None, findings: Findings::default() }
    }

    /// The writer of the table.
    pub fn ingest(&self) -> &Ingest {
        &self.ingest
    }

    /// Applies a sender's delta of at most a frame, and passes it on. A bad one restarts the sender.
    pub fn handle_delta(&mut self, sender: NodeId, delta: Delta) -> Result<(), BadDelta> {
        if let Some((auditor, _)) = &mut self.auditor {
            auditor.before_delta(sender, &delta, &self.ingest, &mut self.findings);
        }
        let delta =
            self.ingest.handle_delta(sender, delta).inspect_err(|_| self.restart(sender))?;
        if let Some((auditor, _)) = &mut self.auditor {
            auditor.after_delta(sender, &delta, &self.ingest, &mut self.findings);
        }
        self.feed
            .push_to_all(&Change::new(Update { restart_all: false, sender, delta }), &self.ingest);
        Ok(())
    }

    /// Ends a sender's groups, for when its stream ends.
    pub fn restart(&mut self, sender: NodeId) {
        self.handle_delta(sender, Delta::restart()).expect("a restart is always valid");
    }

    /// See [`Ingest::sweep`].
    pub fn sweep(&mut self) {
        self.ingest.sweep();
    }
}

impl Feeding for Receiver {
    fn feed(&mut self) -> &mut Feed {
        &mut self.feed
    }

    fn catch_up(&mut self, subscription: Subscription) {
        self.feed.catch_up(subscription, &self.ingest);
    }
}

/// Auditing.
impl Receiver {
    /// Turns the auditor on, until each start has had its [`end_audit`](Self::end_audit).
    pub fn start_audit(&mut self) {
        self.auditor.get_or_insert_default().1 += 1;
    }

    /// Once the auditor is off, the writes that it still held count as unchecked.
    pub fn end_audit(&mut self) {
        self.auditor.take_if(|(_, audits)| {
            *audits -= 1;
            *audits == 0
        });
        if self.auditor.is_none() {
            self.findings.unchecked += std::mem::take(&mut self.findings.pending) as u64;
        }
    }

    /// Whether the auditor is on.
    pub fn is_auditing(&self) -> bool {
        self.auditor.is_some()
    }

    /// Holds applied writes against the promises so far, and against those to come.
    pub fn audit(&mut self, AppliedWrites { writes, skipped, splits }: &AppliedWrites) {
        self.findings.unchecked += u64::from(*skipped);
        if let Some((auditor, _)) = &mut self.auditor {
            splits.iter().for_each(|&split| auditor.handle_split(split, &mut self.findings));
            writes
                .iter()
                .for_each(|&write| auditor.handle_write(write, &self.ingest, &mut self.findings));
        }
    }

    /// What auditing has found.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }
}
