//! Sorts statements about ranges by who is to get them.

use std::sync::Arc;

use closedts_wire::{
    Delta, GroupId, Lai, NodeId, Promise, RangeId, Reason, Settings,
    feed::{Consumer, Subscription},
};
use foldhash::HashMap;
use smallvec::SmallVec;

/// What a sender says about one range.
#[derive(Clone, Copy)]
pub(crate) enum Statement {
    Removed,
    Active(Reason),
    Added(GroupId, Lai),
    Advanced(GroupId, u64),
    Promise(Promise),
}

/// The statements of one reply, in the order that they must keep for each range.
#[derive(Default)]
pub(crate) struct Routes {
    /// Each has the position of its range's settings among `audiences`.
    statements: Vec<(RangeId, u32, Statement)>,
    audiences: Vec<Arc<Settings>>,
    /// By address. The list keeps each one alive, so no address comes twice.
    positions: HashMap<usize, u32>,
}

impl Statement {
    pub(crate) fn add_to(self, delta: &mut Delta, range: RangeId) {
        match self {
            Self::Removed => delta.removed.push(range),
            Self::Active(reason) => delta.active.push((range, reason)),
            Self::Added(group, lai) => delta.group_mut(group).added.push((range, lai)),
            Self::Advanced(group, growth) => delta.group_mut(group).advanced.push((range, growth)),
            Self::Promise(promise) => delta.promises.push((range, promise)),
        }
    }
}

impl Routes {
    pub(crate) fn with_capacity(statements: usize) -> Self {
        Self { statements: Vec::with_capacity(statements), ..Self::default() }
    }

    pub(crate) fn push(&mut self, range: RangeId, settings: &Arc<Settings>, statement: Statement) {
        let audience = *self.positions.entry(Arc::as_ptr(settings).addr()).or_insert_with(|| {
            self.audiences.push(settings.clone());
            self.audiences.len() as u32 - 1
        });
        self.statements.push((range, audience, statement));
    }

    /// Each distinct delta, which is `common` plus statements, and who gets it. Consumers that get
    /// the same statements share one delta, and so one encoding.
    pub(crate) fn deltas(
        self,
        common: Delta,
        consumers: impl Iterator<Item = (Subscription, Consumer)>,
    ) -> impl Iterator<Item = (Delta, Vec<Subscription>)> {
        let classes = self.classes(consumers);
        let mut classes_of = vec![SmallVec::<[usize; 4]>::new(); self.audiences.len()];
        for (class, (heard, _)) in classes.iter().enumerate() {
            heard.iter().for_each(|&audience| classes_of[audience].push(class));
        }
        let mut deltas = vec![common; classes.len()];
        for (range, audience, statement) in self.statements {
            for &class in &classes_of[audience as usize] {
                statement.add_to(&mut deltas[class], range);
            }
        }
        deltas.into_iter().zip(classes.into_iter().map(|(_, subscriptions)| subscriptions))
    }

    /// Groups the consumers by which audiences they are in.
    fn classes(
        &self,
        consumers: impl Iterator<Item = (Subscription, Consumer)>,
    ) -> Vec<(Vec<usize>, Vec<Subscription>)> {
        let (mut of_everyone, mut of_peer) = (Vec::new(), HashMap::<NodeId, Vec<_>>::default());
        for (audience, settings) in self.audiences.iter().enumerate() {
            of_everyone.extend(settings.named_followers().is_empty().then_some(audience));
            settings
                .named_followers()
                .iter()
                .for_each(|&node| of_peer.entry(node).or_default().push(audience));
        }
        let mut classes = HashMap::<Vec<_>, Vec<_>>::default();
        for (subscription, consumer) in consumers {
            let mut heard: Vec<_> = match consumer {
                Consumer::Local => (0..self.audiences.len()).collect(),
                Consumer::Peer(node) => of_everyone
                    .iter()
                    .chain(of_peer.get(&node).into_iter().flatten())
                    .copied()
                    .collect(),
            };
            heard.sort_unstable();
            classes.entry(heard).or_default().push(subscription);
        }
        classes.into_iter().collect()
    }
}
