use std::{
    collections::VecDeque,
    future::poll_fn,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_timer::Delay;
use futures_util::FutureExt;

use super::{
    Duty, Keeper,
    leases::Terms,
    planner::{Order, Planner},
};
use crate::{blocking::block_on, stalls::Reporter};

/// How many ranges the planner looks at when the store has taken every duty.
const LOOKS: usize = 128;
/// While the store is behind, the planner runs after so many, and adds fewer than were taken. So
/// leases are renewed however long the backlog is, and it still drains.
const TAKEN_BETWEEN_ROUNDS: usize = 8;
const LOOKS_WHILE_BEHIND: usize = 2;

/// What a [`Keeper`] needs the store to do, for one task or thread to take. No lease is renewed
/// while nobody takes them.
#[must_use = "no lease is taken unless the duties are done"]
pub struct Duties<T> {
    keeper: Keeper<T>,
    planner: Planner,
    ready: VecDeque<Duty<T>>,
    /// The planner's time at which it is to run next, and the wait for that.
    timer: Option<(Duration, Delay)>,
    /// How many have been taken since it last ran.
    taken: usize,
    has_ended: bool,
}

impl<T> Duties<T> {
    pub(super) fn new(keeper: Keeper<T>, terms: Terms) -> Self {
        let planner = Planner::new(keeper.node.clone(), terms);
        Self { keeper, planner, ready: VecDeque::new(), timer: None, taken: 0, has_ended: false }
    }

    /// Waits for the next. There is none once the keeper has [shut down](Keeper::shut_down). It is
    /// cancel-safe, and needs no runtime.
    #[allow(clippy::should_implement_trait, reason = "it is async, as a stream's is")]
    pub async fn next(&mut self) -> Option<Duty<T>> {
        poll_fn(|context| self.poll_next(context)).await
    }

    /// [`next`](Self::next), for a plain thread.
    pub fn next_blocking(&mut self) -> Option<Duty<T>> {
        const LONG: Duration = Duration::from_secs(3600);
        loop {
            if let Some(next) = block_on(self.next(), Instant::now() + LONG) {
                return next;
            }
        }
    }

    /// The next that is due by the node's clock, for a simulator or a loop that runs every few milliseconds.
    pub fn try_next(&mut self) -> Option<Duty<T>> {
        while self.ready.is_empty() && self.plan() {}
        self.take()
    }

    /// Whether the keeper has [shut down](Keeper::shut_down), and every duty has been taken.
    pub fn have_ended(&self) -> bool {
        self.has_ended && self.ready.is_empty()
    }

    fn poll_next(&mut self, context: &mut Context) -> Poll<Option<Duty<T>>> {
        let mut has_more = false;
        if self.ready.is_empty() {
            self.keeper.node.0.keeper.register(context.waker());
            has_more = self.plan();
        }
        if !self.ready.is_empty() || self.has_ended {
            return Poll::Ready(self.take());
        }
        // A long backlog goes a round at a time, so that the thread's other tasks run in between.
        if has_more || self.poll_timer(context).is_ready() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn take(&mut self) -> Option<Duty<T>> {
        if self.taken >= TAKEN_BETWEEN_ROUNDS {
            self.plan();
        }
        self.taken += 1;
        self.ready.pop_front()
    }

    fn poll_timer(&mut self, context: &mut Context) -> Poll<()> {
        let Some(due) = self.planner.due() else { return Poll::Pending };
        self.timer.take_if(|(set_for, _)| *set_for > due);
        let wait = due.saturating_sub(self.planner.time());
        let (_, timer) = self.timer.get_or_insert_with(|| (due, Delay::new(wait)));
        timer.poll_unpin(context).map(|()| self.timer = None)
    }

    /// One round of the planner. Returns whether more is due already.
    fn plan(&mut self) -> bool {
        if self.has_ended {
            return false;
        }
        let (Keeper { node, outbox }, is_behind) = (&self.keeper, !self.ready.is_empty());
        self.taken = 0;
        let looks = if is_behind { LOOKS_WHILE_BEHIND } else { LOOKS };
        for order in self.planner.plan(node.0.keeper.take(), looks) {
            match order {
                Order::Lease(command) => self.ready.push_front(Duty::Propose(command, None)),
                Order::Vacate(command) => {
                    _ = outbox.lane(command.range()).push(Duty::Propose(command, None))
                }
                Order::StepDown(range) => _ = outbox.lane(range).push(Duty::StepDown(range)),
                Order::Record(request) => self.ready.push_front(Duty::Record(request)),
                Order::Supersede(range) => {
                    let lane = outbox.lane(range.id());
                    _ = range
                        .supersede_once()
                        .map(|command| lane.push(Duty::Propose(command, None)));
                }
            }
        }
        self.has_ended = self.planner.has_shut_down();
        if self.has_ended {
            outbox.close(&mut self.ready);
        } else if !is_behind {
            outbox.move_to(&mut self.ready);
        }
        self.planner.due().is_some_and(|due| due <= self.planner.time())
    }
}

impl<T> Drop for Duties<T> {
    fn drop(&mut self) {
        self.keeper.outbox.close(&mut self.ready);
        self.keeper.node.0.stalls.clear(Reporter::Keeper);
        self.keeper.node.0.keeper.close();
    }
}
