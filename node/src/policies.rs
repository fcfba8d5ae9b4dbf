use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use closedts_wire::{Interner, Settings, Timestamp, limits, sync::AtomicU64};

/// What the node knows of one policy.
pub(crate) struct Policy {
    pub(crate) name: String,
    /// Its position among the node's policies.
    pub(crate) index: usize,
    /// Never goes down. Only a tick raises it, before it takes what is queued.
    floor: AtomicU64,
    /// The last tick's offset, or `i64::MIN` before the first.
    offset: AtomicI64,
}

impl Policy {
    #[inline]
    pub(crate) fn floor(&self) -> Timestamp {
        Timestamp(self.floor.load(Ordering::Acquire))
    }

    /// Returns the floor, which may already be higher.
    pub(crate) fn raise_floor(&self, to: Timestamp) -> Timestamp {
        Timestamp(self.floor.fetch_max(to.0, Ordering::AcqRel)).max(to)
    }

    pub(crate) fn set_offset(&self, nanos: i64) {
        self.offset.store(nanos.min(limits::LEAD.as_nanos() as i64), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn leads(&self) -> bool {
        self.offset.load(Ordering::Relaxed) > 0
    }

    /// How far ahead of the clock it closes, if at all. Its floor stays where a longer lead left it.
    pub(crate) fn lead(&self, now: Timestamp) -> Duration {
        self.target(now).max(self.floor()).since(now)
    }

    /// What the policy closes when the clock reads `now`. It is none before the first tick.
    #[inline]
    pub(crate) fn target(&self, now: Timestamp) -> Timestamp {
        now.offset(self.offset.load(Ordering::Relaxed))
    }
}

/// [`Settings`] with their policy looked up. Ranges with equal settings share one.
pub(crate) struct ResolvedSettings {
    pub(crate) policy: Arc<Policy>,
    /// As the transport is told them.
    pub(crate) declared: Arc<Settings>,
}

/// The policies that the node has heard of, and the settings that its ranges use.
#[derive(Default)]
pub(crate) struct Policies {
    /// By index. None is ever removed, since its floor must not go down.
    policies: Vec<Arc<Policy>>,
    by_settings: Interner<ResolvedSettings>,
    /// The indexes of those that any range has had.
    used: BTreeSet<usize>,
}

impl Policies {
    pub(crate) fn resolve(&mut self, settings: &Settings) -> Arc<ResolvedSettings> {
        self.by_settings.get(settings, || {
            let policy = policy_named(&mut self.policies, settings.policy_name());
            self.used.insert(policy.index);
            // The transport would refuse a longer list, and telling every peer is always right.
            let declared = match settings.named_followers().len() <= limits::FOLLOWERS {
                true => settings.clone(),
                false => Settings::policy(settings.policy_name()),
            };
            ResolvedSettings { policy, declared: Arc::new(declared) }
        })
    }

    pub(crate) fn add(&mut self, name: &str) {
        policy_named(&mut self.policies, name);
    }

    pub(crate) fn longest_lead_in_use(&self, now: Timestamp) -> Duration {
        self.used.iter().map(|&index| self.policies[index].lead(now)).max().unwrap_or_default()
    }

    pub(crate) fn all(&self) -> &[Arc<Policy>] {
        &self.policies
    }
}

fn policy_named(policies: &mut Vec<Arc<Policy>>, name: &str) -> Arc<Policy> {
    let index = policies.iter().position(|policy| policy.name == name).unwrap_or_else(|| {
        let (name, index) = (name.to_owned(), policies.len());
        let (floor, offset) = (AtomicU64::new(0), AtomicI64::new(i64::MIN));
        policies.push(Arc::new(Policy { name, index, floor, offset }));
        index
    });
    policies[index].clone()
}
