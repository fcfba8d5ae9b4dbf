use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use closedts_node::{Range, Read, Timestamp};
use prost::Message;
use rand::RngExt;

use crate::{
    Row, baseline,
    host::{Host, Mode, START, Stream},
    medians, nanos, row,
    workload::{Spec, Workload, rng},
};

const FOLLOWER: u64 = 3;
const ROUNDS: usize = 15;
const SETTLE: Duration = Duration::from_millis(50);
const READS: usize = 1 << 20;
const READ_AT: Timestamp = Timestamp(START.0 - 60_000_000_000);

pub fn run(workload: &Workload) -> Vec<Row> {
    let small = Followers::new(workload, &workload.ranges[..workload.ranges.len().min(10_000)], 2);
    let mut large = Followers::new(workload, &workload.ranges, 2);
    let [overlapped, chained] = large.by_handle();
    vec![
        row("read_id_10k", "ns", small.by_id()),
        row("read_id_1m", "ns", large.by_id()),
        row("read_id_1m_newest", "ns", large.by_id_after_a_tick()),
        row("read_handle_1m", "ns", overlapped),
        row("read_handle_chain", "ns", chained),
    ]
}

/// The longest check on one thread while another applies a sender's whole snapshot.
pub fn stall(workload: &Workload) -> Vec<Row> {
    let Followers { ranges, mut host, receiver, mut leaders, .. } =
        Followers::new(workload, &workload.ranges, 1);
    let Leader { host: leader, baseline_snapshot: theirs, .. } = &mut leaders[0];
    let (node, read) = (host.node.clone(), Read::at(READ_AT));
    let micros = medians(ROUNDS, || {
        let mut stream = leader.stream_to(FOLLOWER);
        leader.send(&mut stream);
        let apply = || host.receive(&mut stream);
        [
            longest_check(ranges, apply, |spec| node.check(spec.id, &read).is_ok()),
            longest_check(
                ranges,
                || receiver.apply(0, theirs),
                |spec| receiver.can_serve(spec.id.0, READ_AT.0),
            ),
        ]
    });
    let idle = || spin(SETTLE * 5);
    let noise = medians(ROUNDS, || {
        [
            longest_check(ranges, idle, |spec| node.check(spec.id, &read).is_ok()),
            longest_check(ranges, idle, |spec| receiver.can_serve(spec.id.0, READ_AT.0)),
        ]
    });
    vec![row("reader_stall", "us", micros), row("reader_stall_noise", "us", noise)]
}

/// A follower of each design, whose ranges are led by `senders` nodes in equal shares.
pub struct Followers<'a> {
    ranges: &'a [Spec],
    host: Host,
    handles: Vec<Range>,
    receiver: baseline::Receiver,
    leaders: Vec<Leader>,
}

struct Leader {
    host: Host,
    stream: Stream,
    /// Of the same ranges.
    baseline_snapshot: baseline::Update,
}

impl<'a> Followers<'a> {
    fn new(&Workload { policies, .. }: &Workload, ranges: &'a [Spec], senders: usize) -> Self {
        let mut host = Host::new(FOLLOWER, Mode::Embedded, policies);
        let handles = ranges.iter().map(|spec| host.follow(spec).0).collect();
        let receiver = baseline::Receiver::new(ranges.iter().zip((0..senders as u64).cycle()));
        let leader = |sender: usize| {
            let led: Vec<_> = ranges.iter().copied().skip(sender).step_by(senders).collect();
            let mut leader = Host::new(sender as u64, Mode::Embedded, policies);
            led.iter().for_each(|spec| _ = leader.lead(spec));
            let mut stream = leader.stream_to(FOLLOWER);
            leader.tick(std::slice::from_mut(&mut stream));
            host.receive(&mut stream);

            let theirs = baseline::Sender::default()
                .tick(&baseline::leaseholders(&led), &baseline::targets(policies));
            let theirs = baseline::Update::decode(&*theirs).unwrap();
            receiver.apply(sender as u64, &theirs);
            Leader { host: leader, stream, baseline_snapshot: theirs }
        };
        let leaders = (0..senders).map(leader).collect();
        Self { ranges, host, handles, receiver, leaders }
    }

    fn by_id(&self) -> [f64; 2] {
        let ids: Vec<_> = self.picks().map(|index| self.ranges[index].id).collect();
        let read = std::hint::black_box(Read::at(READ_AT));
        medians(ROUNDS, || {
            [
                per_read(&ids, |&id| self.host.node.check(id, &read).is_ok()),
                per_read(&ids, |id| self.receiver.can_serve(id.0, read.timestamp.0)),
            ]
        })
    }

    /// At a timestamp that has only just closed, which no cache in a replica has yet.
    fn by_id_after_a_tick(&mut self) -> [f64; 2] {
        let ids: Vec<_> =
            self.picks().take(self.ranges.len() / 10).map(|i| self.ranges[i].id).collect();
        medians(ROUNDS, || {
            for (sender, Leader { host, stream, .. }) in (0..).zip(&mut self.leaders) {
                host.tick(std::slice::from_mut(stream));
                self.host.receive(stream);
                self.receiver.close(sender, host.target(0).0);
            }
            let read = Read::at(self.leaders[0].host.target(0));
            [
                per_read(&ids, |&id| self.host.node.check(id, &read).is_ok()),
                per_read(&ids, |id| self.receiver.can_serve(id.0, read.timestamp.0)),
            ]
        })
    }

    /// With independent reads, which the processor overlaps, and with each waiting for the last.
    fn by_handle(&self) -> [[f64; 2]; 2] {
        let cells: Vec<_> = self.ranges.iter().map(|_| Arc::new(AtomicU64::new(START.0))).collect();
        let (picks, read): (Vec<_>, _) =
            (self.picks().collect(), std::hint::black_box(Read::at(READ_AT)));
        let ours = |index: usize| self.handles[index].check(&read).map_or(0, |closed| closed.0);
        let theirs = |index: usize| cells[index].load(Ordering::Acquire);
        let serves = |closed| closed >= read.timestamp.0;
        [
            medians(ROUNDS, || {
                [per_read(&picks, |&i| serves(ours(i))), per_read(&picks, |&i| serves(theirs(i)))]
            }),
            medians(3, || [per_chained_read(&picks, ours), per_chained_read(&picks, theirs)]),
        ]
    }

    fn picks(&self) -> impl Iterator<Item = usize> {
        let mut rng = rng();
        (0..READS).map(move |_| rng.random_range(0..self.ranges.len()))
    }
}

fn per_read<T>(inputs: &[T], serves: impl Fn(&T) -> bool) -> f64 {
    nanos(|| assert_eq!(inputs.iter().filter(|input| serves(input)).count(), inputs.len()))
        / inputs.len() as f64
}

/// A timestamp's top bit is 0, but the processor cannot know that until it has been read.
fn per_chained_read(picks: &[usize], closed: impl Fn(usize) -> u64) -> f64 {
    nanos(|| picks.iter().fold(0, |last, pick| closed(pick + (last >> 63) as usize)))
        / picks.len() as f64
}

fn longest_check(
    ranges: &[Spec],
    apply: impl FnOnce(),
    serves: impl Fn(&Spec) -> bool + Sync,
) -> f64 {
    let (applying, done) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let reads = ranges.iter().cycle().take_while(|_| !done.load(Ordering::Relaxed));
            let times = reads.map(|spec| nanos(|| assert!(serves(spec))));
            times.filter(|_| applying.load(Ordering::Relaxed)).fold(0.0, f64::max)
        });
        // A new thread shares its parent's core until the scheduler moves one of them.
        spin(SETTLE);
        applying.store(true, Ordering::Relaxed);
        apply();
        done.store(true, Ordering::Relaxed);
        reader.join().unwrap() / 1e3
    })
}

fn spin(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}
