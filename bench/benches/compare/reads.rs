use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use closedts_node::{NodeId, Range, Read, Timestamp};
use closedts_wire::{Update, feed::Change};
use prost::Message;
use rand::RngExt;

use crate::{
    Row, baseline, interleave,
    leader::{START, Store, published},
    nanos, row,
    workload::{Spec, Workload, rng},
};

const ROUNDS: usize = 15;
const SETTLE: Duration = Duration::from_millis(50);
const READS: usize = 1 << 20;
const READ_AT: Timestamp = Timestamp(START.0 - 60_000_000_000);

pub fn run(workload: &Workload) -> Vec<Row> {
    let small = Followers::new(workload, &workload.ranges[..workload.ranges.len().min(10_000)], 2);
    let large = Followers::new(workload, &workload.ranges, 2);
    let [overlapped, chained] = large.by_handle();
    vec![
        row("read_id_10k", "ns", small.by_id()),
        row("read_id_1m", "ns", large.by_id()),
        row("read_handle_1m", "ns", overlapped),
        row("read_handle_chain", "ns", chained),
    ]
}

/// The longest check on one thread while another applies a sender's whole snapshot.
pub fn stall(workload: &Workload) -> Vec<Row> {
    let Followers { ranges, mut store, receiver, snapshots, .. } =
        Followers::new(workload, &workload.ranges, 1);
    let ((ours, theirs), node, read) = (&snapshots[0], store.node.clone(), Read::at(READ_AT));
    let micros = interleave(ROUNDS, || {
        let updates = ours.clone();
        let apply =
            || updates.into_iter().for_each(|update| store.driver.handle_update(update).unwrap());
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
    let noise = interleave(ROUNDS, || {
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
    store: Store,
    handles: Vec<Range>,
    receiver: baseline::Receiver,
    snapshots: Vec<(Vec<Update>, baseline::Update)>,
}

impl<'a> Followers<'a> {
    fn new(workload: &Workload, ranges: &'a [Spec], senders: usize) -> Self {
        let (mut store, receiver) = (Store::new(workload.policies), baseline::Receiver::default());
        let handles = ranges.iter().map(|spec| store.follow(spec).0).collect();
        (0..)
            .zip(ranges)
            .for_each(|(index, spec)| receiver.add_replica(spec, index % senders as u64));
        let snapshots: Vec<_> =
            (0..senders).map(|sender| snapshots(workload, ranges, sender, senders)).collect();
        for (sender, (ours, theirs)) in (0..).zip(&snapshots) {
            ours.iter().for_each(|update| store.driver.handle_update(update.clone()).unwrap());
            receiver.apply(sender, theirs);
        }
        Self { ranges, store, handles, receiver, snapshots }
    }

    fn by_id(&self) -> [f64; 2] {
        let ids: Vec<_> = self.picks().map(|index| self.ranges[index].id).collect();
        let read = std::hint::black_box(Read::at(READ_AT));
        interleave(ROUNDS, || {
            [
                per_read(&ids, |&id| self.store.node.check(id, &read).is_ok()),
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
            interleave(ROUNDS, || {
                [per_read(&picks, |&i| serves(ours(i))), per_read(&picks, |&i| serves(theirs(i)))]
            }),
            interleave(3, || [per_chained_read(&picks, ours), per_chained_read(&picks, theirs)]),
        ]
    }

    fn picks(&self) -> impl Iterator<Item = usize> {
        let mut rng = rng();
        (0..READS).map(move |_| rng.random_range(0..self.ranges.len()))
    }
}

/// One sender's snapshot in each design.
pub fn snapshots(
    workload: &Workload,
    ranges: &[Spec],
    sender: usize,
    senders: usize,
) -> (Vec<Update>, baseline::Update) {
    let led: Vec<_> = ranges.iter().copied().skip(sender).step_by(senders).collect();
    let ours = published(workload, led.iter().copied()).snapshot();
    let update = |change: Arc<Change>| {
        let mut update = Update { sender: NodeId(sender as u64), ..change.update().clone() };
        // As the codec leaves it.
        update.delta.sort();
        update
    };
    let theirs = baseline::Sender::default()
        .tick(&baseline::leaseholders(&led), &vec![START.0; workload.policies]);
    (ours.into_iter().map(update).collect(), baseline::Update::decode(&*theirs).unwrap())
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
