use std::time::Duration;

/// Each wait is twice the last, this many times, so that a slow log is not buried in repeats.
const DOUBLINGS: u32 = 3;

/// Paces the tries at one goal. A new goal starts over.
pub(super) struct Attempts<G> {
    goal: Option<G>,
    /// When the first was made.
    pub(super) since: Duration,
    /// When the next is due.
    pub(super) next: Duration,
    made: u32,
}

impl<G> Default for Attempts<G> {
    fn default() -> Self {
        Self { goal: None, since: Duration::ZERO, next: Duration::ZERO, made: 0 }
    }
}

impl<G: Copy + PartialEq> Attempts<G> {
    pub(super) fn goal(&self) -> Option<G> {
        self.goal
    }

    pub(super) fn is_due(&self, goal: G, now: Duration) -> bool {
        self.goal != Some(goal) || now >= self.next
    }

    /// Notes a try that is made now.
    pub(super) fn note(&mut self, goal: G, now: Duration, first_wait: Duration) {
        if self.goal != Some(goal) {
            *self = Self { goal: Some(goal), since: now, ..Self::default() };
        }
        self.next = now + first_wait * (1 << self.made);
        self.made = (self.made + 1).min(DOUBLINGS);
    }

    /// Whether a try is due, which is then taken as made.
    pub(super) fn take(&mut self, goal: G, now: Duration, first_wait: Duration) -> bool {
        let is_due = self.is_due(goal, now);
        if is_due {
            self.note(goal, now, first_wait);
        }
        is_due
    }
}
