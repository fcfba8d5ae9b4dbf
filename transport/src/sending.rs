//! The sender at work: a store's replies go in, and each consumer's deltas come out.

mod attachment;
mod publishing;

use std::{collections::BTreeMap, sync::Arc};

use closedts_sender::{Demand, HeldRange, Policies, PolicyStatus, Publisher};
use closedts_wire::{NodeId, Reason, Sizes, Tick};
use tokio::sync::watch;

pub(crate) use self::{attachment::Attachment, publishing::Publishing};
use crate::{clock::SharedClock, counters::Counters, feed::SharedFeed, turns::Turns};

const LONGEST_ACTIVE_LISTED: usize = 10;

pub(crate) struct Sending {
    pub(crate) publisher: Arc<SharedFeed<Publisher>>,
    /// Whom the ranges are for. It is changed under the publisher's lock.
    pub(crate) demand: watch::Sender<Demand>,
    pub(crate) counters: Arc<Counters>,
    node: NodeId,
    clock: SharedClock,
    policies: watch::Sender<Policies>,
    /// Taken only under the publisher's lock.
    publishers: Turns,
    /// Taken only under the clock's lock.
    attachments: Turns,
}

/// What a sender is doing. Reading it visits no range.
pub(crate) struct SenderStatus {
    pub(crate) store_attached: bool,
    pub(crate) store_contested: bool,
    /// The tick that the store would be sent now.
    pub(crate) tick: Tick,
    pub(crate) policies: Vec<PolicyStatus>,
    /// How many ranges do not follow their policy, by reason.
    pub(crate) active: BTreeMap<Reason, usize>,
    pub(crate) longest_active: Vec<HeldRange>,
    pub(crate) leases: usize,
    pub(crate) ranges_without_followers: usize,
}

impl Sending {
    /// A sender with no store and no peers.
    pub(crate) fn new(
        node: NodeId,
        policies: Policies,
        sizes: Sizes,
        clock: SharedClock,
        counters: Arc<Counters>,
    ) -> Arc<Self> {
        let sending = Arc::new(Self {
            publisher: SharedFeed::new(Publisher::new(sizes)),
            demand: watch::Sender::default(),
            counters,
            node,
            clock,
            policies: watch::Sender::new(policies.clone()),
            publishers: Turns::default(),
            attachments: Turns::default(),
        });
        sending.reconfigure(policies);
        sending
    }

    /// Changes the interval and the policies from the next tick on. None may be left out.
    pub(crate) fn reconfigure(&self, policies: Policies) {
        // The publisher first, or it could refuse the reply to a tick that names a new policy.
        self.publisher
            .change(|publisher| policies.names().for_each(|name| publisher.add_policy(name)));
        self.policies.send_modify(|current| current.reconfigure(policies));
    }

    /// Whether a store is publishing.
    pub(crate) fn has_store(&self) -> bool {
        self.publishers.is_taken()
    }

    pub(crate) fn status(&self) -> SenderStatus {
        let tick = self.tick();
        let publisher = self.publisher.lock();
        SenderStatus {
            store_attached: self.has_store(),
            store_contested: self.publishers.is_contested() || self.attachments.is_contested(),
            tick,
            policies: publisher.policies().collect(),
            active: publisher.active_counts(),
            longest_active: publisher.longest_active().take(LONGEST_ACTIVE_LISTED).collect(),
            leases: publisher.leases(),
            ranges_without_followers: publisher.ranges_without_followers(),
        }
    }

    /// Changes the publisher, and passes on what that does to the demand for links.
    fn publish<T>(&self, change: impl FnOnce(&mut Publisher) -> T) -> T {
        self.publisher.change(|publisher| {
            let result = change(publisher);
            publisher.poll_demand().map(|demand| self.demand.send_replace(demand));
            result
        })
    }

    /// The one that the store would be sent now.
    pub(crate) fn tick(&self) -> Tick {
        let (now, clock) = {
            let clock = self.clock.now();
            (clock.time(), clock.status())
        };
        Tick { clock, ..self.policies.borrow().tick(now) }
    }

    /// It applies from the next tick, and does not start the interval over.
    pub(crate) fn adjust_lead(&self, adjust: impl FnOnce(&mut Policies)) {
        self.policies.send_if_modified(|policies| {
            adjust(policies);
            false
        });
    }
}
