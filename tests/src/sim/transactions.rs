//! Transfers between accounts, and the readers and feeds that must see each whole or not at all.
//!
//! Each key is also an account. A transaction's record is the world's, and is never lost.

use closedts_node::{Lock, LockChange, RangeId, Timestamp, WatchEnded};
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use rand::RngExt;

use super::{Data, KEYS, Replica, World, ledger::Row, pick};

const UNDECIDED_AT_ONCE: usize = 2;
const KEY_BYTES: [[u8; 1]; KEYS] = [[0], [1], [2], [3], [4], [5]];

/// What a replica keeps of one account.
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub rows: usize,
    pub lock: Option<HeldLock>,
    /// A transaction that has ended here, or an older one, takes no lock again.
    newest_ended: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct HeldLock {
    transaction: usize,
    timestamp: Timestamp,
    local_timestamp: Timestamp,
}

/// The store's part of a command for a transaction, which is named by its position among the world's.
#[derive(Clone, Copy)]
pub enum Step {
    Lock(HeldLock),
    Raise(usize, Timestamp),
    /// With the commit timestamp, unless it aborts.
    End(usize, Option<Timestamp>),
}

pub struct Transaction {
    /// From the first to the second.
    keys: [usize; 2],
    lowest_commit: Timestamp,
    /// Once it is decided: the commit timestamp, unless it aborts.
    outcome: Option<Option<Timestamp>>,
    is_acknowledged: bool,
}

pub struct Feed {
    keys: Vec<usize>,
    timestamps: BoxStream<'static, Result<Timestamp, WatchEnded>>,
}

/// A read of every account that has been allowed, and has yet to take its storage snapshot.
pub struct Sum(Timestamp, Vec<(RangeId, u64)>);

impl Step {
    pub fn lock(transaction: usize, timestamp: Timestamp, local_timestamp: Timestamp) -> Self {
        Self::Lock(HeldLock { transaction, timestamp, local_timestamp })
    }
}

impl Data {
    /// Returns what it did, if anything, and the lock that it found.
    pub(super) fn apply_step(
        &mut self,
        key: usize,
        step: Step,
    ) -> Option<(LockChange<'static>, HeldLock)> {
        let account = self.span.contains(&key).then(|| &mut self.accounts[key])?;
        match (step, &mut account.lock) {
            (Step::Lock(new), lock @ None) if Some(new.transaction) > account.newest_ended => {
                Some((LockChange::Taken(lock.insert(new).of(key)), new))
            }
            (Step::Raise(id, to), Some(lock)) if lock.transaction == id => {
                lock.timestamp = lock.timestamp.max(to);
                Some((LockChange::Raised { transaction: id as u128, timestamp: to }, *lock))
            }
            (Step::End(id, commit), Some(lock)) if lock.transaction == id => {
                account.newest_ended = Some(id);
                account.rows += usize::from(commit.is_some());
                Some((LockChange::Ended(&KEY_BYTES[key]), account.lock.take()?))
            }
            _ => None,
        }
    }

    fn locks(&self) -> Vec<Lock<'static>> {
        self.span.clone().filter_map(|key| Some(self.accounts[key].lock?.of(key))).collect()
    }
}

impl HeldLock {
    fn of(self, key: usize) -> Lock<'static> {
        Lock {
            key: &KEY_BYTES[key],
            transaction: self.transaction as u128,
            timestamp: self.timestamp,
        }
    }
}

impl World {
    /// One step of a transaction that is under way, or a new one.
    pub(super) fn transact(&mut self, host: usize) {
        if !self.has_transactions {
            return;
        }
        let is_open = |transaction: &Transaction| transaction.outcome.is_none();
        let open: Vec<_> =
            (0..self.transactions.len()).filter(|&id| is_open(&self.transactions[id])).collect();
        if open.len() < UNDECIDED_AT_ONCE && self.rng.random() {
            let from = self.rng.random_range(0..KEYS);
            let keys = [from, (from + self.rng.random_range(1..KEYS)) % KEYS];
            let (lowest_commit, outcome, is_acknowledged) = Default::default();
            self.transactions.push(Transaction { keys, lowest_commit, outcome, is_acknowledged });
        }
        if let Some(index) = pick(&mut self.rng, open.len()) {
            self.coordinate(host, open[index]);
        }
        let Ok(now) = self.node(host).clock().stamp() else { return };
        for transaction in self.transactions.iter_mut().rev().take(8).filter(|t| !t.is_acknowledged)
        {
            if let Some(commit) = transaction.outcome.flatten().filter(|&commit| commit <= now) {
                transaction.is_acknowledged = true;
                transaction.keys.iter().for_each(|&key| self.ledger.acknowledged(key, commit));
            }
        }
    }

    fn coordinate(&mut self, host: usize, id: usize) {
        let keys = self.transactions[id].keys;
        let locks = keys.map(|key| self.latest_lock(key).filter(|lock| lock.transaction == id));
        let now = self.node(host).clock().stamp().unwrap_or_default();
        match (locks, self.rng.random_range(0..12)) {
            (_, 0) => self.transactions[id].outcome = Some(None),
            (_, 1..3) => {
                // The record first, and the locks when someone gets to them.
                self.transactions[id].lowest_commit = now.max(self.transactions[id].lowest_commit);
            }
            ([Some(from), Some(to)], chance) => {
                let least =
                    from.timestamp.max(to.timestamp).max(self.transactions[id].lowest_commit);
                self.transactions[id].outcome =
                    Some(Some(if chance < 9 { least } else { least.max(now) }));
                let are_apart = !self
                    .latest
                    .values()
                    .any(|data| keys.iter().all(|key| data.span.contains(key)));
                self.count(if are_apart {
                    "transfer across ranges"
                } else {
                    "transfer within a range"
                });
            }
            _ => {
                let free = keys.into_iter().filter(|&key| self.latest_lock(key).is_none());
                free.collect::<Vec<_>>().into_iter().for_each(|key| self.start_lock(key, id));
            }
        }
    }

    /// Brings one lock up to date with its transaction's record.
    pub(super) fn resolve_lock(&mut self, _: usize) {
        let key = self.rng.random_range(0..KEYS);
        self.resolve_lock_of(key);
    }

    /// Returns whether no lock was left.
    pub(super) fn end_transactions(&mut self) -> bool {
        self.transactions
            .iter_mut()
            .for_each(|transaction| _ = transaction.outcome.get_or_insert(None));
        (0..KEYS).for_each(|key| _ = self.resolve_lock_of(key));
        (0..KEYS).all(|key| self.latest_lock(key).is_none())
    }

    fn resolve_lock_of(&mut self, key: usize) -> Option<()> {
        let (lock, host) = (self.latest_lock(key)?, self.leaseholder_of(key)?);
        let step = match self.transactions[lock.transaction] {
            Transaction { outcome: Some(commit), .. } => Step::End(lock.transaction, commit),
            Transaction { lowest_commit, .. } if lowest_commit > lock.timestamp => {
                Step::Raise(lock.transaction, lowest_commit)
            }
            _ => return None,
        };
        let command = self.replica_with(host, key)?.0.resolve_locks().ok()?;
        self.propose_step(host, &command, key, step);
        Some(())
    }

    /// A step has changed a lock in the range's log.
    pub(super) fn record_step(&mut self, key: usize, step: Step, lock: HeldLock) {
        match step {
            Step::Lock(_) => self.count("lock taken"),
            Step::Raise(..) => self.count("lock raised"),
            Step::End(_, None) => self.count("lock aborted"),
            Step::End(id, Some(timestamp)) => {
                let sign = if key == self.transactions[id].keys[0] { -1 } else { 1 };
                let (local_timestamp, amount) = (lock.local_timestamp, sign * (id as i64 + 1));
                self.ledger.committed(key, Row { timestamp, local_timestamp, amount });
                let is_closed = |host| {
                    self.replica_with(host, key)
                        .is_some_and(|(range, _)| range.closed() >= timestamp)
                };
                let is_late = (0..self.stores.len()).any(is_closed);
                self.count(if is_late {
                    "lock committed below what is closed"
                } else {
                    "lock committed"
                });
            }
        }
    }

    /// Gives a replica its locks. A store may be slow to, and `surely` says that it is not.
    pub(super) fn set_locks(&mut self, host: usize, id: RangeId, surely: bool) {
        let store = &self.stores[host];
        if let (Some(locks), Some(Replica { range, data, installing: None, .. })) =
            (&store.locks, store.replicas.get(&id))
            && (surely || self.rng.random_ratio(7, 8))
        {
            locks.set(range, &data.state, &data.locks());
        }
    }

    /// Asks about every account that the host has, or else reads what it last asked about.
    pub(super) fn sum_accounts(&mut self, host: usize) {
        let Some(Sum(at, asked)) = self.stores[host].sum.take() else {
            let replicas = self.stores[host].replicas.iter();
            let asked: Vec<_> =
                replicas.map(|(&id, replica)| (id, replica.range.generation())).collect();
            let ranges: Vec<_> = asked.iter().map(|&(id, _)| id).collect();
            let at = self.node(host).negotiate(&ranges, Timestamp::NONE);
            return self.stores[host].sum =
                at.ok().filter(|_| self.has_transactions).map(|at| Sum(at, asked));
        };
        let mut balances = Vec::new();
        for (id, generation) in asked {
            if let Some(Replica { data, installing: None, .. }) =
                self.stores[host].replicas.get(&id)
                && data.state.generation() == generation
            {
                balances.extend(
                    data.span
                        .clone()
                        .map(|key| self.ledger.passed(key, at, data.accounts[key].rows)),
                );
            }
        }
        self.check_total(&balances, at);
    }

    pub(super) fn check_total(&mut self, balances: &[i64], at: Timestamp) {
        if balances.len() == KEYS && balances.iter().any(|&balance| balance != 0) {
            assert_eq!(balances.iter().sum::<i64>(), 0, "the accounts' total changed at {at}");
            self.count("total checked");
        }
    }

    /// Starts a feed of all that the host has, or takes its next timestamp.
    pub(super) fn follow_feed(&mut self, host: usize) {
        let Some(mut feed) = self.stores[host].feed.take() else {
            let replicas = &self.stores[host].replicas;
            let timestamps =
                self.node(host).watch(&Vec::from_iter(replicas.keys().copied())).boxed();
            let keys = replicas.values().flat_map(|replica| replica.data.span.clone()).collect();
            return self.stores[host].feed =
                self.has_transactions.then_some(Feed { keys, timestamps });
        };
        match feed.timestamps.next().now_or_never() {
            None => {}
            Some(Some(Ok(at))) => {
                for &key in &feed.keys {
                    let (_, data) =
                        self.replica_with(host, key).expect("or the feed would have ended");
                    self.ledger.passed(key, at, data.accounts[key].rows);
                }
                self.count("feed moved on");
            }
            Some(_) => return self.count("feed ended"),
        }
        self.stores[host].feed = Some(feed);
    }

    fn latest_lock(&self, key: usize) -> Option<HeldLock> {
        self.latest.values().find(|data| data.span.contains(&key))?.accounts[key].lock
    }

    pub(super) fn leaseholder_of(&self, key: usize) -> Option<usize> {
        let data = self.latest.values().find(|data| data.span.contains(&key))?;
        Some(data.state.lease()?.holder().0 as usize)
    }
}
