use std::{collections::BTreeMap, time::Duration};

use super::{Check, Reading, Report, Sample};
use crate::{NodeId, Timestamp, limits, types::nanos};

/// A change of the wall clock up to one part in this many of the maximum offset is a correction,
/// and a larger one is a step.
const CORRECTION_SHARE: u32 = 10;
/// Below this, a coarse wall clock would seem to step all the time.
const SMALLEST_STEP: Duration = Duration::from_millis(5);
/// Corrections are followed at one part in this many of real time, so that many small ones in a row
/// count as the step that they add up to.
const CORRECTION_RATE: u32 = 100;

/// How a node's clock stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockStatus {
    /// The wall clock has stepped, and the node keeps to the time that it had. This is the wall
    /// clock minus that time, in nanoseconds.
    pub holdover_nanos: Option<i64>,
    /// Most peers' clocks are beyond the maximum offset. The node asks for no lease, starts no
    /// write, closes nothing, and serves only follower reads at a given timestamp.
    pub fenced: bool,
    /// The clock has just started or stepped forward, and present-time reads await a peer's word.
    pub unconfirmed: bool,
}

/// Decides which time a node uses, and whether the node may act on it.
///
/// The time is a steady clock plus an offset. The steady clock agreed with the wall clock when it
/// started. Give each [`Sample`] to [`handle_sample`](Self::handle_sample), then any new readings,
/// and then [`judge`](Self::judge).
#[derive(Debug)]
pub struct Timekeeper {
    max_offset: Duration,
    /// The latest reading of the steady clock. It never goes down.
    steady: Timestamp,
    /// The time in use minus the steady clock.
    offset: i64,
    /// The wall clock minus the steady clock.
    wall_offset: i64,
    /// How much correction may be followed now.
    allowance: Duration,
    check: Check,
    /// Each peer's newest reading, while it is fresh and from after the last step.
    readings: BTreeMap<NodeId, Reading>,
    /// How many peers could answer, once the sidecar has said.
    peers: Option<usize>,
    stepped_at: Timestamp,
    /// Until then, peers that have not been heard since the start or a step are waited for.
    wait_until: Timestamp,
    fenced: bool,
    failed_check: Option<FailedCheck>,
    /// The latest expiration that the node has asked for.
    latest_request: Timestamp,
    longest_lease: Duration,
    forward_step: Option<ForwardStep>,
    /// An uncertainty limit below this may come from a stamp that was taken on a wrong time.
    lowest_sound_limit: Timestamp,
}

/// A step forward is also how the end of a machine's pause looks. It stands until the wall clock
/// returns, or peers that have taken no such step show which time is right.
#[derive(Clone, Copy, Debug)]
struct ForwardStep {
    /// How far ahead of this node's time another node's lease has been seen to end since.
    furthest_lease: Duration,
    /// The latest expiration that had been asked for until then.
    latest_request: Timestamp,
    /// Most of the cluster stepped too, and agrees on the old time. So no quorum went on without it.
    is_shared: bool,
}

/// A peer that had passed its own check failed this clock before it was acted on. That peer's going
/// away does not make the clock right.
#[derive(Clone, Copy, Debug)]
struct FailedCheck {
    /// The peer's clock minus the steady one.
    offset: i64,
    /// The peer had taken no step forward, so it cannot be the one that is behind after a pause.
    is_certain: bool,
}

impl Timekeeper {
    /// For a node that has no peers to wait for until [`begin_check`](Self::begin_check).
    pub fn new(max_offset: Duration) -> Self {
        Self {
            max_offset,
            steady: Timestamp::NONE,
            offset: 0,
            wall_offset: 0,
            allowance: Duration::ZERO,
            check: Check::Unconfirmed,
            readings: BTreeMap::new(),
            peers: None,
            stepped_at: Timestamp::NONE,
            wait_until: Timestamp::NONE,
            fenced: false,
            failed_check: None,
            latest_request: Timestamp::NONE,
            longest_lease: Duration::ZERO,
            forward_step: None,
            lowest_sound_limit: Timestamp::NONE,
        }
    }

    /// Holds lease requests back until peers have checked the clock, or have had their chance to.
    /// It comes too late for a clock that has been acted on.
    pub fn begin_check(&mut self) {
        if !self.binds() && !self.fenced {
            (self.check, self.wait_until) = (Check::Pending, self.steady + limits::CLOCK_WAIT);
        }
    }

    /// Follows a correction of the wall clock, or notices a step. Returns whether it stepped.
    pub fn handle_sample(&mut self, sample: Sample) -> bool {
        let largest = self.largest_correction();
        let earned = sample.after.since(self.steady) / CORRECTION_RATE;
        self.allowance = self.allowance.saturating_add(earned).min(largest);
        self.steady = self.steady.max(sample.after);

        let (was_holding, before) = (self.holdover().is_some(), self.wall_offset);
        // Of the offsets that fit the sample, the one that means the least change.
        let [least, most] = [sample.after, sample.before].map(|at| sample.wall.nanos_after(at));
        self.wall_offset = before.max(least).min(most);
        let moved = self.wall_offset.saturating_sub(before);

        if self.holdover().is_none() {
            let allowance = self.allowance.as_nanos() as i64;
            let correction = (self.wall_offset - self.offset).clamp(-allowance, allowance);
            self.offset += correction;
            self.allowance -= Duration::from_nanos(correction.unsigned_abs());
            // After a pause the wall clock would not have come back.
            self.forward_step = None;
            return false;
        }
        let stepped = !was_holding || Duration::from_nanos(moved.unsigned_abs()) > largest;
        if stepped {
            self.handle_step(moved > 0);
        }
        stepped
    }

    /// Takes a reading of a peer's clock.
    pub fn handle_reading(&mut self, peer: NodeId, reading: Reading) {
        if self.is_fresh(&reading) {
            let known = self.readings.entry(peer).or_insert(reading);
            *known = std::cmp::max_by_key(*known, reading, Reading::asked);
        }
    }

    /// Learns how many peers could answer.
    pub fn expect_peers(&mut self, peers: usize) {
        self.peers = Some(peers);
    }

    /// Weighs the readings. `bound` is the latest time that the node has acted on, which it cannot
    /// go far back from.
    pub fn judge(&mut self, bound: Timestamp) {
        let mut readings = std::mem::take(&mut self.readings);
        readings.retain(|_, reading| self.is_fresh(reading));
        self.readings = readings;

        let (witnesses, max_offset) = (self.witnesses(), self.max_offset);
        if witnesses.is_empty() {
            return self.judge_alone();
        }
        let count = |shows: &dyn Fn(&Report) -> bool| witnesses.iter().filter(|w| shows(w)).count();
        let most = |shows: &dyn Fn(&Report) -> bool| 2 * count(shows) > witnesses.len();
        let favours = |witness: &Report, time, other| {
            witness.is_nearer(time, other) && !witness.is_beyond(time, max_offset)
        };

        let (held, wall) = (self.time(), self.wall());
        let can_go_there = wall + max_offset >= bound;
        if self.holdover().is_some() && can_go_there && most(&|w| favours(w, wall, held)) {
            self.take_wall_time();
        }
        let time = self.time();
        let passes = 2 * count(&|witness| witness.is_within(time, max_offset)) >= witnesses.len();
        // A reading that is too wide to fail the clock again does not undo its failure.
        let stays_failed = self.is_still_as_failed() && !passes;
        self.set_fence(stays_failed || most(&|witness| witness.is_beyond(time, max_offset)));
        let accuser = witnesses.iter().find(|witness| {
            witness.check >= Some(Check::Stepped) && witness.is_beyond(time, max_offset)
        });
        let accuser = accuser.map(|witness| FailedCheck {
            offset: witness.middle().nanos_after(self.steady),
            is_certain: witness.check == Some(Check::Passed) || self.has_certainly_failed(),
        });
        let has_failed = self.fenced && !self.has_acted();
        self.failed_check = accuser.or(self.failed_check).filter(|_| has_failed);
        if self.fenced {
            return;
        }
        // A wide reading fits a wrong time too, so it takes more to confirm a clock than to spare it.
        let confirming = count(&|w| w.is_within(time, max_offset) || favours(w, time, wall));
        if 2 * confirming > witnesses.len() {
            // Peers that stepped too may have been paused with this one, as on one hypervisor.
            self.forward_step.take_if(|_| witnesses[0].check == Some(Check::Passed));
            let is_quorum = 2 * (confirming + 1) > self.peers() + 1;
            self.forward_step.iter_mut().for_each(|step| step.is_shared |= is_quorum);
        }
        if passes {
            self.check = Check::Passed;
        } else if self.has_waited() {
            self.check = self.check.max(Check::Unconfirmed);
        }
    }

    /// Notes that the node is about to ask for a lease until then. Returns whether it may.
    pub fn request_lease(&mut self, expiration: Timestamp) -> bool {
        let may = !self.fenced && self.check != Check::Pending;
        if may {
            self.latest_request = self.latest_request.max(expiration);
            self.longest_lease = self.longest_lease.max(expiration.since(self.time()));
        }
        may
    }

    /// Notes the expiration of another node's lease.
    pub fn hear_of_lease(&mut self, expiration: Timestamp) {
        let ahead = expiration.since(self.time());
        self.forward_step
            .iter_mut()
            .for_each(|step| step.furthest_lease = step.furthest_lease.max(ahead));
    }

    /// Notes a reading of another node's clock that came with the store's own messages.
    pub fn hear_of_clock(&mut self, reading: Timestamp) {
        if reading > self.time() + self.max_offset {
            self.hear_of_lease(Timestamp::MAX);
        }
    }

    /// The time in use, as of the last sample.
    pub fn time(&self) -> Timestamp {
        self.steady.offset(self.offset)
    }

    /// The steady clock, as of the last sample.
    pub fn steady(&self) -> Timestamp {
        self.steady
    }

    /// The time in use and the wall clock, each minus the steady clock.
    pub fn offsets(&self) -> (i64, i64) {
        (self.offset, self.wall_offset)
    }

    /// How the clock stands.
    pub fn status(&self) -> ClockStatus {
        ClockStatus {
            holdover_nanos: self.holdover(),
            fenced: self.fenced,
            unconfirmed: self.is_checking()
                || self.forward_step.is_some_and(|step| !step.is_shared),
        }
    }

    /// Whether the first check has yet to give its verdict.
    pub fn is_checking(&self) -> bool {
        self.check == Check::Pending && !self.fenced
    }

    /// Whether a reading taken now may end up in a lease, a floor or a value. Other readings are
    /// forgotten if the time proves wrong.
    pub fn binds(&self) -> bool {
        !self.fenced && self.has_acted()
    }

    /// The lowest uncertainty limit of a present-time read that the node may serve as a follower.
    /// It is [`Timestamp::MAX`] while it may serve none.
    pub fn lowest_served_limit(&self) -> Timestamp {
        let ClockStatus { fenced, unconfirmed, .. } = self.status();
        if fenced || unconfirmed { Timestamp::MAX } else { self.lowest_sound_limit }
    }

    /// The same for a leaseholder, whose lease ends at `expiration`.
    pub fn lowest_served_limit_under(&self, expiration: Timestamp) -> Timestamp {
        let is_safe = |step: ForwardStep| {
            // A renewal from after a pause shows only that no one had taken the lease by then. To the
            // other nodes it may be expired already, so it does only where nothing says that it is.
            let others_are_ahead = step.furthest_lease > self.longest_lease + self.max_offset;
            expiration > step.latest_request && self.has_waited() && !others_are_ahead
        };
        if self.forward_step.is_some_and(is_safe) && !self.fenced {
            self.lowest_sound_limit
        } else {
            self.lowest_served_limit()
        }
    }

    /// This clock, for its peers.
    pub fn report(&self) -> Report {
        let check = (!self.has_certainly_failed()).then(|| self.effective_check());
        Report { earliest: self.time(), check, ..Report::default() }
    }

    /// Each peer's clock, as far as it is known.
    pub fn reports(&self) -> impl Iterator<Item = (NodeId, Report)> {
        let fresh = self.readings.iter().filter(|(_, reading)| self.is_fresh(reading));
        fresh.map(|(&peer, reading)| (peer, reading.at(self.steady)))
    }

    pub(super) fn reconfigure(&mut self, max_offset: Duration) {
        self.max_offset = max_offset;
    }

    pub(super) fn max_offset(&self) -> Duration {
        self.max_offset
    }

    pub(super) fn peers(&self) -> usize {
        self.peers.unwrap_or(0)
    }

    /// Whether a reading is recent, and was asked for after the last step.
    pub(super) fn is_fresh(&self, reading: &Reading) -> bool {
        reading.asked() >= self.stepped_at.max(self.steady - limits::CLOCK_READING_AGE)
    }

    fn wall(&self) -> Timestamp {
        self.steady.offset(self.wall_offset)
    }

    fn holdover(&self) -> Option<i64> {
        let gap = self.wall_offset.saturating_sub(self.offset);
        (Duration::from_nanos(gap.unsigned_abs()) > self.largest_correction()).then_some(gap)
    }

    fn largest_correction(&self) -> Duration {
        (self.max_offset / CORRECTION_SHARE).max(SMALLEST_STEP)
    }

    fn handle_step(&mut self, forward: bool) {
        let starting = self.check == Check::Pending;
        if starting || !self.readings.is_empty() {
            self.wait_until = self.steady + limits::CLOCK_WAIT;
        }
        // If the steady clock stood still, every reading that it carries forward is behind.
        self.readings.clear();
        self.stepped_at = self.steady.next();
        if starting {
            // Nothing rests on the old time, and the new one is as likely to be right.
            self.take_wall_time();
        } else if forward {
            let (furthest_lease, latest_request) = (Duration::ZERO, self.latest_request);
            self.forward_step =
                Some(ForwardStep { furthest_lease, latest_request, is_shared: false });
        }
    }

    /// The peers whose clocks count for or against this one.
    fn witnesses(&self) -> Vec<Report> {
        let mut witnesses: Vec<_> = self.reports().map(|(_, report)| report).collect();
        let all_heard = self.peers.is_some_and(|peers| witnesses.len() >= peers);
        let least = if witnesses.iter().any(|witness| witness.check == Some(Check::Passed)) {
            Check::Passed
        } else if !all_heard && !self.has_waited() {
            // One that has passed may yet answer, and would outweigh all of these.
            return Vec::new();
        } else if self.has_certainly_failed() || self.forward_step.is_some() {
            Check::Unconfirmed
        } else {
            // So a newcomer cannot fence a node that was there first.
            self.check
        };
        witnesses.retain(|witness| witness.check >= Some(least));
        witnesses
    }

    /// No witnesses, no fence: a store never stops because its sidecar or its peers are down.
    fn judge_alone(&mut self) {
        self.failed_check = self.failed_check.filter(|_| self.is_still_as_failed());
        if self.failed_check.is_none() && (self.has_waited() || self.peers == Some(0)) {
            self.set_fence(false);
            self.check = self.check.max(Check::Unconfirmed);
        }
    }

    /// Whether the time is still beyond the maximum offset from that of the peer that failed it.
    fn is_still_as_failed(&self) -> bool {
        let gap = |failed: FailedCheck| self.steady.offset(failed.offset).0.abs_diff(self.time().0);
        self.failed_check.is_some_and(|failed| gap(failed) > nanos(self.max_offset))
    }

    /// A clock that may have been paused must not confirm or fence one that has passed.
    fn effective_check(&self) -> Check {
        if self.forward_step.is_some() { self.check.min(Check::Stepped) } else { self.check }
    }

    fn has_certainly_failed(&self) -> bool {
        self.failed_check.is_some_and(|failed| failed.is_certain)
    }

    fn has_acted(&self) -> bool {
        self.check == Check::Passed || self.latest_request != Timestamp::NONE
    }

    fn has_waited(&self) -> bool {
        self.steady >= self.wait_until
    }

    fn take_wall_time(&mut self) {
        (self.offset, self.forward_step) = (self.wall_offset, None);
        self.disown_stamps();
    }

    fn set_fence(&mut self, fenced: bool) {
        if std::mem::replace(&mut self.fenced, fenced) && !fenced {
            self.disown_stamps();
        }
    }

    /// A request that was stamped on the wrong time may be asked about only after it is put right.
    fn disown_stamps(&mut self) {
        self.lowest_sound_limit = self.time() + self.max_offset;
    }
}
