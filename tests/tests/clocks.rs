//! Holdover and the fence, one story each. Times are in milliseconds, and the maximum offset is 500.

use std::time::Duration;

use closedts_node::{
    AcquireError, ClockStatus, Declined, NodeId, Read, Refusal, Route, Timestamp, Unavailable,
    Uncertainty,
};
use closedts_tests::{
    network::Network,
    promise::GLOBAL,
    scene::{A, B, C, Scene, at, millis, ms},
};

const HOUR: i64 = 3_600_000;
const MAX_OFFSET: Duration = Duration::from_millis(500);
const LEASE: Duration = Duration::from_secs(9);
const SOUND: ClockStatus = ClockStatus { holdover_nanos: None, fenced: false, unconfirmed: false };

struct Story {
    scene: Scene,
    /// The true time.
    now: u64,
}

impl Story {
    /// The nodes have just started, and have heard nothing.
    fn starting() -> Self {
        let now = 10 * HOUR as u64;
        Self {
            scene: Scene::on(
                Network::new(3, MAX_OFFSET, [ms(100), ms(600)], Some(at(now))),
                GLOBAL,
            ),
            now,
        }
    }

    /// Every clock has been checked, and A leads range 1 under its shared lease.
    fn new() -> Self {
        let mut story = Self::starting();
        story.run(100);
        assert!(story.heartbeat(A));
        story.acquire(A).unwrap();
        story.run(100);
        story
    }

    /// Time passes, and each node that is attached ticks and compares its clock.
    fn run(&mut self, time: u64) {
        self.run_unheard(time);
        self.scene.network.compare_all_clocks();
        self.scene.network.tick_all();
    }

    fn run_unheard(&mut self, time: u64) {
        self.now += time;
        self.scene.network.hosts.iter().for_each(|host| host.machine.run_for(ms(time)));
    }

    fn step(&self, host: usize, by: i64) {
        let machine = &self.scene.network.hosts[host].machine;
        machine.set_wall(machine.wall().offset(by * 1_000_000));
    }

    /// Time passes everywhere but on the host's steady clock.
    fn pause(&mut self, host: usize, time: u64) {
        self.now += time;
        for other in [A, B, C].into_iter().filter(|&other| other != host) {
            self.scene.network.hosts[other].machine.run_for(ms(time));
        }
        self.step(host, time as i64);
    }

    /// Both of the host's clocks lose time, so that it sees no step.
    fn drift_behind(&mut self, host: usize, time: u64) {
        self.pause(host, time);
        self.step(host, -(time as i64));
    }

    fn restart(&mut self, host: usize, error: i64) {
        self.scene.restart(host, GLOBAL, self.now.strict_add_signed(error));
    }

    fn heartbeat(&mut self, host: usize) -> bool {
        let before = self.scene.records[host];
        self.scene.commit_lease(self.scene.node(host).heartbeat(LEASE));
        self.scene.records[host] != before
    }

    fn acquire(&mut self, host: usize) -> Result<(), AcquireError> {
        let (range, lease) =
            (self.scene.range(host, 1), self.scene.node(host).shared_lease(NodeId(host as u64)));
        let lease = lease.unwrap_or_else(|| self.scene.node(host).range_lease(LEASE));
        if let Err(AcquireError::RevokeFirst(revocation)) = range.acquire(lease) {
            self.scene.commit_lease(revocation);
        }
        range.acquire(lease).map(|command| self.scene.commit(&command).unwrap())
    }

    fn status(&self, host: usize) -> ClockStatus {
        self.scene.node(host).status().clock
    }

    /// The host's time minus the true time.
    fn error(&self, host: usize) -> i64 {
        (self.scene.node(host).clock().now().nanos_after(at(self.now)) as f64 / 1e6).round() as i64
    }

    fn write(&mut self, host: usize) -> Result<Timestamp, Unavailable> {
        let range = self.scene.range(host, 1);
        let write = range.write(self.scene.node(host).clock().now())?;
        let timestamp = write.timestamp();
        self.scene.commit(&write.propose()?).unwrap();
        Ok(timestamp)
    }

    /// A transaction's read, stamped by the host's own clock.
    fn present(&self, host: usize) -> Read {
        let stamp = self.scene.node(host).clock().now();
        Uncertainty::transaction(stamp, MAX_OFFSET).read_at(stamp)
    }

    /// A read that only the leaseholder can serve.
    fn read_as_leaseholder(&self, host: usize) -> Result<(), Unavailable> {
        let stamp = self.scene.node(host).clock().now();
        let read =
            Uncertainty::server_stamped(NodeId(host as u64), stamp, MAX_OFFSET).read_at(stamp);
        match self.scene.range(host, 1).route(&read) {
            Route::Redirect { leaseholder, .. } => Err(leaseholder),
            _ => Ok(()),
        }
    }
}

#[test]
fn a_step_on_the_leaseholder_reaches_no_lease_floor_or_value() {
    for step in [HOUR, -HOUR, 2000, -2000, 100] {
        let mut story = Story::new();
        story.step(A, step);
        story.run(1000);
        assert!(story.heartbeat(A));
        story.run(100);
        let gap = story.status(A).holdover_nanos.unwrap();
        assert!((gap - step * 1_000_000).abs() < 1_000_000 && !story.status(A).fenced);
        assert_eq!(story.write(A).map(millis), Ok(story.now + 600));
        assert_eq!(story.scene.range(A, 1).lease_status().map(millis), Ok(story.now + 8900));
        assert_eq!(
            (story.scene.closed(B, 1), story.read_as_leaseholder(A)),
            (story.now + 600, Ok(()))
        );
        story.step(A, -step);
        assert_eq!((story.status(A), story.error(A)), (SOUND, 0));
    }
}

#[test]
fn a_step_on_every_node_leaves_all_in_holdover_and_in_agreement() {
    for step in [HOUR, -HOUR] {
        let mut story = Story::new();
        [A, B, C].into_iter().for_each(|host| story.step(host, step));
        story.run(100);
        for host in [A, B, C] {
            assert_eq!(ClockStatus { holdover_nanos: None, ..story.status(host) }, SOUND);
            assert!(story.status(host).holdover_nanos.is_some() && story.error(host) == 0);
        }
        assert!(story.write(A).is_ok() && story.scene.range(B, 1).check(&story.present(B)).is_ok());
    }
}

#[test]
fn a_small_correction_is_followed_and_many_in_a_row_are_a_step() {
    let mut story = Story::new();
    story.step(A, 40);
    assert_eq!((story.error(A), story.status(A)), (40, SOUND));
    for _ in 0..50 {
        story.step(A, 40);
        story.run(100);
    }
    assert!(story.status(A).holdover_nanos.is_some() && story.error(A) < 100);
}

#[test]
fn holdover_ends_when_most_peers_show_that_the_new_time_is_right() {
    let mut story = Story::new();
    story.drift_behind(B, 400);
    story.run(100);
    story.step(B, 400);
    assert_eq!(story.error(B), -400);
    story.run(100);
    assert_eq!((story.error(B), story.status(B)), (0, SOUND));
}

#[test]
fn a_paused_machines_stale_lease_serves_nothing() {
    let mut story = Story::new();
    let (range, past) = (story.scene.range(A, 1), Read::at(at(story.now)));
    let unclosed = Read::at(at(story.now + 700));
    story.pause(A, 20_000);
    assert_eq!(story.read_as_leaseholder(A), Err(Unavailable::ClockNotTrusted));
    assert!(matches!(range.route(&unclosed), Route::Redirect { .. }) && range.check(&past).is_ok());
    assert_eq!(story.scene.node(A).clock().stamp(), Err(Unavailable::ClockNotTrusted));

    // To the others even a renewed lease is long expired, so a renewal is no reason to serve.
    assert!(story.heartbeat(A));
    assert_eq!(story.read_as_leaseholder(A), Err(Unavailable::ClockNotTrusted));
    assert!(story.heartbeat(B) && story.acquire(B).is_ok());

    let stamped_on_the_old_time = story.present(A);
    story.run(100);
    assert_eq!((story.error(A), story.status(A)), (0, SOUND));
    assert_eq!(range.check(&stamped_on_the_old_time), Err(Refusal::ClockNotTrusted));
    story.run(100);
    assert!(range.check(&story.present(A)).is_ok());
}

#[test]
fn with_no_peer_to_ask_a_renewal_from_after_a_forward_step_lets_the_leaseholder_serve() {
    let mut story = Story::new();
    story.scene.network.detach(A);
    story.run(3000);
    story.status(A);
    story.step(A, HOUR);
    assert_eq!(story.read_as_leaseholder(A), Err(Unavailable::ClockNotTrusted));
    assert!(story.write(A).is_ok() && story.heartbeat(A));
    assert_eq!(story.read_as_leaseholder(A), Ok(()));
}

#[test]
fn on_request_such_a_renewal_is_not_enough_to_give_other_nodes_the_present() {
    let mut story = Story::new();
    story.scene.network.detach(A);
    story.run(3000);
    story.status(A);
    story.step(A, HOUR);
    assert!(story.write(A).is_ok() && story.heartbeat(A));
    assert_eq!(story.read_as_leaseholder(A), Ok(()));
    story.scene.network.attach(A);
    let mut request = story.scene.node(B).request_present(&[story.scene.range(B, 1).id()]);
    for host in [B, A] {
        let message = story.scene.network.take_messages(host).remove(0);
        story.scene.network.deliver_message(host, message);
    }
    assert_eq!(request.try_ready().unwrap_err().cause, Declined::NoLease);
}

#[test]
fn a_slow_follower_is_fenced_and_serves_only_reads_at_a_given_timestamp() {
    let mut story = Story::new();
    story.drift_behind(B, 2000);
    story.run(100);
    let (node, range) = (story.scene.node(B), story.scene.range(B, 1));
    assert_eq!([A, B, C].map(|host| story.status(host).fenced), [false, true, false]);
    assert_eq!(range.check(&story.present(B)), Err(Refusal::ClockNotTrusted));
    assert_eq!(node.check(range.id(), &story.present(B)), Err(Refusal::ClockNotTrusted));
    assert_eq!(
        story.read_as_leaseholder(B),
        Err(Unavailable::ClockNotTrusted),
        "it is no redirect"
    );
    assert_eq!(story.write(B), Err(Unavailable::ClockNotTrusted));
    assert!(range.check(&Read::at(at(story.now))).is_ok());

    story.step(B, 2000);
    story.run(100);
    story.run(100);
    assert!(story.status(B) == SOUND && range.check(&story.present(B)).is_ok());
}

#[test]
fn a_fenced_node_takes_renews_and_revokes_no_lease_and_closes_nothing() {
    let mut story = Story::new();
    story.scene.network.hosts[A].machine.run_for(ms(1000));
    story.scene.network.compare_all_clocks();
    let closed = story.scene.closed(B, 1);
    story.run(100);
    assert!(story.status(A).fenced && !story.heartbeat(A));
    assert_eq!(story.scene.closed(B, 1), closed);
    assert_eq!(story.write(A), Err(Unavailable::ClockNotTrusted));
    assert_eq!(story.acquire(A), Err(AcquireError::ClockNotTrusted));
    assert_eq!(story.scene.range(A, 1).renew(LEASE), Err(Unavailable::ClockNotTrusted));
    assert_eq!(story.scene.node(A).range_lease(LEASE).expiration(), Some(Timestamp::NONE));

    story.run(9000);
    assert!(story.heartbeat(B) && story.acquire(B).is_ok() && story.write(B).is_ok());
}

#[test]
fn no_witnesses_no_fence() {
    let mut story = Story::new();
    story.drift_behind(A, 2000);
    story.run(100);
    assert!(story.status(A).fenced);
    story.scene.network.detach(A);
    story.run(2100);
    assert!(story.write(A).is_ok() && story.heartbeat(A));
}

#[test]
fn a_slow_link_or_a_stalled_process_fences_no_one() {
    for delay in [400, 900, 1900, 60_000] {
        let mut story = Story::new();
        for _ in 0..12 {
            for host in [B, C] {
                story.scene.network.send_heartbeat(host, A);
                story.scene.network.send_heartbeat(A, host);
            }
            story.run_unheard(delay);
            for host in [B, C] {
                story.scene.network.deliver_heartbeat(host, A);
                story.scene.network.deliver_heartbeat(A, host);
                (0..3).for_each(|_| story.scene.network.compare_with_sidecar(host));
            }
            story.scene.network.compare_with_sidecar(A);
            assert_eq!([A, B, C].map(|host| story.status(host)), [SOUND; 3]);
        }
    }
}

#[test]
fn a_node_that_starts_on_a_wrong_clock_is_bound_to_none_of_it() {
    for error in [HOUR, -HOUR, 2000, -2000] {
        let mut story = Story::new();
        story.restart(B, error);
        assert!(story.error(B) == error && !story.heartbeat(B), "it has yet to be checked");
        assert_eq!(story.acquire(B), Err(AcquireError::ClockNotTrusted));
        assert_eq!(story.scene.range(B, 1).check(&story.present(B)), Err(Refusal::ClockNotTrusted));
        story.run(100);
        assert_eq!([A, B, C].map(|host| story.status(host).fenced), [false, true, false]);
        story.step(B, -error);
        story.run(100);
        assert_eq!((story.status(B), story.error(B)), (SOUND, 0));
        assert!(story.heartbeat(B));
    }
}

/// Were the fence to lift with its witnesses, a sidecar's restart would let the hour into a lease.
#[test]
fn a_node_that_failed_its_first_check_stays_fenced_until_its_clock_is_put_right() {
    let mut story = Story::new();
    story.restart(B, HOUR);
    story.run(100);
    story.scene.network.detach(B);
    story.run(100 * HOUR as u64);
    assert!(story.status(B).fenced && !story.heartbeat(B));
    story.step(B, -HOUR);
    story.status(B);
    story.run(1500);
    assert!(story.heartbeat(B) && story.error(B) == 0);
}

#[test]
fn newcomers_cannot_fence_a_sound_node() {
    let mut story = Story::new();
    story.restart(B, HOUR);
    story.restart(C, HOUR);
    story.run(100);
    story.run(2000);
    assert_eq!([A, B, C].map(|host| story.status(host).fenced), [false, true, true]);
}

#[test]
fn a_node_that_no_peer_answers_waits_briefly_and_is_not_fenced_by_the_first_that_does() {
    let mut story = Story::starting();
    [B, C].into_iter().for_each(|host| _ = story.scene.network.detach(host));
    story.run(1400);
    assert!(!story.heartbeat(A));
    story.run(100);
    assert!(story.heartbeat(A));
    story.restart(B, -HOUR);
    story.run(100);
    assert_eq!([A, B].map(|host| story.status(host).fenced), [false, true]);
}

#[test]
fn when_all_start_at_once_the_odd_one_out_is_fenced() {
    let mut story = Story::starting();
    story.restart(C, HOUR);
    story.run(100);
    assert_eq!([A, B, C].map(|host| story.heartbeat(host)), [true, true, false]);
}

#[test]
fn so_does_one_whose_check_came_late_but_before_any_lease_request() {
    let mut story = Story::new();
    story.restart(B, 2000);
    story.scene.network.detach(B);
    story.run(1600);
    assert_eq!(story.status(B), SOUND);
    story.scene.network.attach(B);
    story.run(100);
    story.scene.network.detach(B);
    story.run(HOUR as u64);
    assert!(story.status(B).fenced && !story.heartbeat(B));
}

#[test]
fn machines_that_were_paused_together_yield_to_one_that_was_not() {
    let mut story = Story::new();
    story.scene.network.detach(C);
    story.pause(A, 20_000);
    story.scene.network.hosts[B].machine.set_steady(at(story.now - 20_000));
    story.run(100);
    story.run(2000);
    assert_eq!([A, B].map(|host| story.error(host)), [-20_000; 2]);
    story.scene.network.attach(C);
    story.run(100);
    assert_eq!([A, B, C].map(|host| (story.error(host), story.status(host))), [(0, SOUND); 3]);
}

#[test]
fn a_node_that_restarts_during_a_step_on_every_node_does_not_bring_the_new_time_in() {
    let mut story = Story::new();
    [A, B, C].into_iter().for_each(|host| story.step(host, HOUR));
    story.run(100);
    story.restart(B, HOUR);
    story.run(100);
    story.scene.network.detach(B);
    story.run(60_000);
    assert_eq!([A, B, C].map(|host| story.status(host).fenced), [false, true, false]);
}

#[test]
fn a_paused_machine_does_not_fence_a_majority_that_has_restarted_meanwhile() {
    let mut story = Story::new();
    story.pause(A, 20_000);
    story.restart(B, 0);
    story.restart(C, 0);
    story.run(100);
    story.run(100);
    assert_eq!([A, B, C].map(|host| (story.error(host), story.status(host))), [(0, SOUND); 3]);
}

/// A renewal from after the step is not enough by itself: the others can revoke it at once.
#[test]
fn a_paused_machine_with_no_sidecar_learns_of_its_pause_from_the_others_leases() {
    let mut story = Story::new();
    story.scene.network.detach(A);
    story.pause(A, 20_000);
    assert!(story.heartbeat(B) && story.heartbeat(A));
    story.run(2000);
    assert_eq!(story.read_as_leaseholder(A), Err(Unavailable::ClockNotTrusted));
    assert!(story.acquire(B).is_ok());
}

#[test]
fn a_reading_that_is_too_wide_to_judge_by_does_not_undo_a_failed_start() {
    use closedts_wire::clock::{Check, Probe, Report, RoundTrip, Sample, Timekeeper};

    let (mut timekeeper, mut now) = (Timekeeper::new(ms(500)), at(100_000));
    timekeeper.handle_sample(Sample { before: now, wall: now, after: now });
    timekeeper.begin_check();
    let fenced = [(2000, 0), (3000, 2900), (0, 0)].map(|(behind, spread)| {
        now = now + ms(100);
        timekeeper.handle_sample(Sample { before: now, wall: now, after: now });
        let read =
            RoundTrip::default().receive(Probe { sent: now, echo: now, held: ms(0) }, now).unwrap();
        let report = Report {
            earliest: now - ms(behind),
            spread: ms(spread),
            age: ms(0),
            check: Some(Check::Passed),
        };
        timekeeper.handle_reading(NodeId(2), read(report));
        timekeeper.judge(Timestamp::NONE);
        timekeeper.status().fenced
    });
    assert_eq!(fenced, [true, true, false]);
}
