use std::{collections::VecDeque, sync::Arc};

use closedts_wire::{Backlog, Delta, Next, NodeId, Update, limits};
use slab::Slab;

use crate::{AppliedWrite, BadDelta, Findings, Ingest, audit::Auditor};

/// Updates that a follower may fall behind by. Every sender's ticks share the queue.
const QUEUED_UPDATES: usize = 256;

/// An [`Ingest`] whose changes also go to copies of its table, and to the auditor.
///
/// Call [`poll_update`](Self::poll_update) for each follower whenever it can take more.
#[derive(Default)]
pub struct Feed {
    ingest: Ingest,
    followers: Slab<Follower>,
    /// The auditor, and how many audits keep it on.
    auditor: Option<(Auditor, usize)>,
    findings: Findings,
}

/// Names one subscription to a [`Feed`].
#[derive(Debug)]
pub struct FollowerId(usize);

struct Follower {
    backlog: Backlog<Arc<Update>>,
    /// What has been taken from the backlog, in parts of a bounded size.
    parts: VecDeque<Arc<Update>>,
}

impl Feed {
    /// The writer of the table.
    pub fn ingest(&self) -> &Ingest {
        &self.ingest
    }

    /// Applies a sender's delta, and passes it on. A bad one restarts the sender.
    pub fn handle_delta(&mut self, sender: NodeId, delta: Delta) -> Result<(), BadDelta> {
        if let Some((auditor, _)) = &mut self.auditor {
            auditor.before_delta(sender, &delta, &self.ingest, &mut self.findings);
        }
        let delta =
            self.ingest.handle_delta(sender, delta).inspect_err(|_| self.restart(sender))?;
        if let Some((auditor, _)) = &mut self.auditor {
            auditor.after_delta(sender, &delta, &self.ingest, &mut self.findings);
        }
        let update = Arc::new(Update { restart_all: false, sender, delta });
        let population = self.ingest.table().slots_end() as usize;
        for (_, follower) in &mut self.followers {
            follower.backlog.push(update.clone(), population);
        }
        Ok(())
    }

    /// Freezes a sender's groups, for when its stream ends.
    pub fn restart(&mut self, sender: NodeId) {
        self.handle_delta(sender, Delta::restart()).expect("a restart is always valid");
    }

    /// See [`Ingest::sweep`].
    pub fn sweep(&mut self) {
        self.ingest.sweep();
    }

    /// Adds a follower. Its first updates are the whole current state.
    pub fn subscribe(&mut self) -> FollowerId {
        let follower = Follower { backlog: Backlog::new(QUEUED_UPDATES), parts: VecDeque::new() };
        FollowerId(self.followers.insert(follower))
    }

    /// Removes a follower, and frees what it had yet to get.
    pub fn unsubscribe(&mut self, id: FollowerId) {
        self.followers.remove(id.0);
    }

    /// How many followers there are.
    pub fn followers(&self) -> usize {
        self.followers.len()
    }

    /// The follower's next update. If it fell behind, that is the newest state of what it missed.
    pub fn poll_update(&mut self, id: &FollowerId) -> Option<Arc<Update>> {
        let Follower { backlog, parts } = &mut self.followers[id.0];
        while parts.is_empty() {
            let updates = match backlog.pop()? {
                Next::Change(update) if update.delta.entries() <= limits::FRAME_ENTRIES => {
                    return Some(update);
                }
                Next::Change(update) => vec![Arc::unwrap_or_clone(update)],
                Next::Missed(missed) => self.ingest.catch_up(missed),
                Next::Everything => self.ingest.snapshot(),
            };
            for Update { restart_all, sender, delta } in updates {
                let split = delta.split(limits::FRAME_ENTRIES).into_iter();
                parts.extend(split.map(|delta| Arc::new(Update { restart_all, sender, delta })));
            }
        }
        parts.pop_front()
    }
}

/// Auditing.
impl Feed {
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

    /// Holds an applied write against the promises so far, and against those to come.
    pub fn audit(&mut self, write: AppliedWrite) {
        if let Some((auditor, _)) = &mut self.auditor {
            auditor.handle_write(write, &self.ingest, &mut self.findings);
        }
    }

    /// Counts writes that the store could not pass on.
    pub fn skip_writes(&mut self, count: u32) {
        self.findings.unchecked += u64::from(count);
    }

    /// What auditing has found.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }
}
