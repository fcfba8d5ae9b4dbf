//! What one process can know of another's clock.

use std::time::Duration;

use crate::Timestamp;

/// Two steady clocks are assumed to differ in rate by at most one part in this many.
const DRIFT: u32 = 1000;

/// How far a clock has been checked against its peers'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// Its node is starting, and has yet to act on it.
    Pending,
    /// Its node acts on it, though no peer has ever confirmed it.
    Unconfirmed,
    /// It passed, but its wall clock has since stepped forward, so its machine may have been paused.
    Stepped,
    /// Peers have confirmed it.
    Passed,
}

/// A clock, as a message gives it for the moment of sending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// It read at least this,
    pub earliest: Timestamp,
    /// and at most this much more.
    pub spread: Duration,
    /// Nothing that this rests on was asked for longer ago.
    pub age: Duration,
    /// `None` for a clock that is no evidence about any other.
    pub check: Option<Check>,
}

/// A [`Report`], tied to this process's steady clock so that it can be carried forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    received: Timestamp,
    /// As of `received`.
    report: Report,
}

/// Rides on each message of a conversation, to time it. Its times are steady ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// When this message was sent, by the speaker's clock.
    pub sent: Timestamp,
    /// The `sent` of the last message that the speaker received, if there is one.
    pub echo: Timestamp,
    /// How long before `sent` it received that.
    pub held: Duration,
}

/// One end's timing of one conversation.
#[derive(Debug, Default)]
pub struct RoundTrip {
    echo: Timestamp,
    received: Timestamp,
}

impl Probe {
    /// How long this and the message that it answers were under way, if it arrives now.
    pub(super) fn transit(&self, steady: Timestamp) -> Duration {
        steady.since(self.echo).saturating_sub(self.held)
    }
}

impl RoundTrip {
    /// The probe for a message that is sent now.
    pub fn send(&self, steady: Timestamp) -> Probe {
        let held =
            if self.echo == Timestamp::NONE { Duration::ZERO } else { steady.since(self.received) };
        Probe { sent: steady, echo: self.echo, held }
    }

    /// Notes a message's probe. Returns what turns its reports into readings, unless it answers no
    /// message of this end's and so may have been under way for any time.
    pub fn receive(
        &mut self,
        probe: Probe,
        steady: Timestamp,
    ) -> Option<impl Fn(Report) -> Reading + use<>> {
        (self.echo, self.received) = (probe.sent, steady);
        let since_asking = steady.since(probe.echo);
        let transit = probe.transit(steady);
        (probe.echo != Timestamp::NONE).then_some(move |report: Report| {
            // The age counts from the question, not the answer. If this machine was paused in
            // between, the transit is longer than it looks, and the reading must count as older
            // than the pause.
            let age = since_asking.max(report.age.saturating_add(transit));
            let spread = report.spread.saturating_add(transit);
            Reading { received: steady, report: Report { spread, age, ..report } }
        })
    }
}

impl Reading {
    /// What is known of the clock at a later moment.
    pub fn at(&self, steady: Timestamp) -> Report {
        let Report { earliest, spread, age, check } = self.report;
        let elapsed = steady.since(self.received);
        let age = age.saturating_add(elapsed);
        let drift = age / DRIFT;
        let spread = spread.saturating_add(2 * drift);
        Report { earliest: earliest + elapsed - drift, spread, age, check }
    }

    /// When the oldest question behind it was asked, by the steady clock.
    pub(super) fn asked(&self) -> Timestamp {
        self.received - self.report.age
    }
}

impl Report {
    /// The best single guess.
    pub fn middle(&self) -> Timestamp {
        self.earliest + self.spread / 2
    }

    /// Whether the clock is surely more than `offset` from `time`.
    pub(super) fn is_beyond(&self, time: Timestamp, offset: Duration) -> bool {
        self.earliest > time + offset || self.latest() < time - offset
    }

    /// Whether the clock is surely at most `offset` from `time`.
    pub(super) fn is_within(&self, time: Timestamp, offset: Duration) -> bool {
        self.earliest >= time - offset && self.latest() <= time + offset
    }

    /// Whether the clock is surely nearer to `time` than to `other`.
    pub(super) fn is_nearer(&self, time: Timestamp, other: Timestamp) -> bool {
        [self.earliest, self.latest()]
            .iter()
            .all(|end| end.0.abs_diff(time.0) < end.0.abs_diff(other.0))
    }

    fn latest(&self) -> Timestamp {
        self.earliest + self.spread
    }
}
