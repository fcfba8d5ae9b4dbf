use std::{collections::VecDeque, hash::Hash, mem};

use foldhash::HashSet;

use crate::Delta;

/// Entries that may wait in a queue behind its first change.
const QUEUED_ENTRIES: usize = 1 << 17;
/// A set of missed keys this small is kept even if it is most of what exists.
const SMALL_SET: usize = 1 << 10;

/// One item of a feed.
pub trait Change {
    /// Names something whose newest state can stand in for all of its changes.
    type Key: Eq + Hash;

    /// What changed.
    fn delta(&self) -> &Delta;

    /// The key of each entry of the delta.
    fn keys(&self) -> impl Iterator<Item = Self::Key>;
}

/// What one consumer of a feed has yet to get, in bounded memory.
///
/// A consumer that keeps up gets each change. One that falls behind is owed only the newest state
/// of what it missed, and once that is half of what exists, a snapshot.
pub struct Backlog<C: Change> {
    owed: Owed<C>,
    capacity: usize,
}

enum Owed<C: Change> {
    Changes { queue: VecDeque<C>, entries: usize },
    Missed(HashSet<C::Key>),
    Everything,
}

/// What to send a consumer next.
pub enum Next<C: Change> {
    /// This change.
    Change(C),
    /// The newest state of these keys, and then of every group.
    Missed(HashSet<C::Key>),
    /// A restart, and then the whole current state.
    Everything,
}

impl<C: Change> Backlog<C> {
    /// A new consumer, which is owed everything. It may fall `capacity` changes behind.
    pub fn new(capacity: usize) -> Self {
        Self { owed: Owed::Everything, capacity }
    }

    /// Records a change to a state that now has `population` keys. It never waits.
    pub fn push(&mut self, change: C, population: usize) {
        match &mut self.owed {
            Owed::Changes { queue, entries } => {
                *entries += change.delta().entries();
                queue.push_back(change);
                if queue.len() > self.capacity || (queue.len() > 1 && *entries > QUEUED_ENTRIES) {
                    let queue = mem::take(queue);
                    self.owed = Owed::Missed(HashSet::default());
                    queue.into_iter().for_each(|change| self.push(change, population));
                }
            }
            Owed::Missed(keys) => {
                let limit = SMALL_SET.max(population / 2);
                if change.delta().restart || keys.len() + change.delta().entries() > limit {
                    self.owed = Owed::Everything;
                } else {
                    keys.extend(change.keys());
                }
            }
            Owed::Everything => {}
        }
    }

    /// Takes what is owed next. The caller reads the newest state before the next `push`.
    pub fn pop(&mut self) -> Option<Next<C>> {
        let next = match &mut self.owed {
            Owed::Changes { queue, entries } => {
                let change = queue.pop_front()?;
                *entries -= change.delta().entries();
                return Some(Next::Change(change));
            }
            Owed::Missed(keys) => Next::Missed(mem::take(keys)),
            Owed::Everything => Next::Everything,
        };
        self.owed = Owed::Changes { queue: VecDeque::new(), entries: 0 };
        Some(next)
    }
}
