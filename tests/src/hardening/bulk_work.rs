//! Bulk work beside a tick, seen from outside the sidecar: the longest that an unrelated range waits
//! for a new timestamp, at 1,000,000 ranges and a 10 ms interval.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use bytes::{Buf, BufMut, Bytes};
use closedts_wire::{api, grpc, limits};
use futures_util::future::join_all;
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, skip_field},
};
use tonic::{Code, Request, client::Grpc};
use tonic_prost::ProstCodec;

use super::rig::{cpu_seconds, reconnects, resident_mib};
use crate::{
    cluster::{Sidecar, eventually, plan},
    promise::{REGIONAL, close, lead, promise},
    store::{Publish, RUNTIME, Report, Store, block_on},
};

const RANGES: u64 = 1_000_000;
const PER_MESSAGE: u64 = 1 << 14;
const INTERVAL: Duration = Duration::from_millis(10);
/// It has a lease of its own, and no bulk call names it.
const UNRELATED: u64 = 0;
const SHARED_LEASE: u64 = 1;

pub fn follow_calls() {
    let scene = Scene::start(1, RANGES);
    let (sidecar, before) = (&scene.sidecars[0], resident_mib(&scene.sidecars[0]));
    let follow = async || {
        let mut updates = connect(sidecar)
            .await
            .receiver()
            .follow(api::FollowRequest::default())
            .await
            .unwrap()
            .into_inner();
        let mut named = 0;
        while named <= RANGES {
            let groups = updates.message().await.unwrap().unwrap().groups;
            named += groups.iter().map(|group| group.range_ids.len() as u64).sum::<u64>();
        }
        updates
    };
    let (start, wait) = (
        Instant::now(),
        scene.longest_wait(async { drop(join_all((0..60).map(|_| follow())).await) }),
    );
    let took = start.elapsed();
    eventually("the calls end", || sidecar.metric("closedts_follow_streams", &[]) == Some(0.0));
    let (peak, after) = (peak_mib(sidecar), resident_mib(sidecar));
    println!(
        "60 Follow calls got every range in {took:.1?}: longest wait {wait:.1?}; {before:.0} MiB, at most {peak:.0}, then {after:.0}"
    );
    assert!(wait <= Duration::from_millis(30) && peak < 2.0 * before && after < 1.25 * before);
}

pub fn watch_calls() {
    const STEADY: Duration = Duration::from_secs(5);
    let scene = Scene::start(1, RANGES);
    let sidecar = &scene.sidecars[0];
    let mut cores = 0.0;
    let wait = scene.longest_wait(async {
        let store = connect(sidecar).await;
        let open = async |call: u64| {
            let range_ids = (1 + call * 9000..).take(100_000).collect();
            let mut watermarks = store
                .receiver()
                .watch(api::WatchRequest { range_ids, ..Default::default() })
                .await
                .unwrap()
                .into_inner();
            watermarks.message().await.unwrap();
            watermarks
        };
        let calls = join_all((0..100).map(open)).await;
        let (cpu, start) = (cpu_seconds(sidecar), Instant::now());
        let read = calls.into_iter().map(async |mut watermarks| {
            while start.elapsed() < STEADY {
                watermarks.message().await.unwrap().expect("the watch goes on");
            }
        });
        join_all(read).await;
        cores = (cpu_seconds(sidecar) - cpu) / start.elapsed().as_secs_f64();
    });
    println!(
        "100 Watch calls over 100,000 ranges each: longest wait {wait:.1?}, on {cores:.3} of a core"
    );
    assert!(wait <= Duration::from_millis(30) && cores <= 0.1);
}

pub fn refused_messages() {
    let scene = Scene::start(1, RANGES);
    let (sidecar, before) = (&scene.sidecars[0], resident_mib(&scene.sidecars[0]));
    let empty_reads = Encoded([0x0a, 0].repeat(limits::MESSAGE_BYTES / 2).into());
    let send = async || {
        let mut client = Grpc::new(connect(sidecar).await.0);
        client.ready().await.unwrap();
        let (check, codec) = (
            "/closedts.v1.Receiver/Check".parse().unwrap(),
            ProstCodec::<_, api::CheckResponse>::default(),
        );
        let refusal =
            client.unary(Request::new(empty_reads.clone()), check, codec).await.unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument, "{refusal}");
    };
    let wait = scene.longest_wait(async { drop(join_all((0..4).map(|_| send())).await) });
    let grown = peak_mib(sidecar) - before;
    println!(
        "four refused messages of 64 MiB: longest wait {wait:.1?}; at most {grown:.0} MiB more"
    );
    assert!(wait <= Duration::from_millis(50) && grown <= 1.25 * 256.0);
}

pub fn peer_snapshots() {
    let mut scene = Scene::start(4, RANGES);
    let mut peers = scene.sidecars.split_off(1);
    let quiet = scene.longest_wait(async { tokio::time::sleep(Duration::from_secs(3)).await });
    // A child runs in idle time too, so the leader works as if it had a machine of its own.
    let wait = scene.longest_wait(async {
        for peer in &mut peers {
            peer.start();
            has_every_range(peer, RANGES);
        }
    });
    println!("three peers' snapshots: longest wait {wait:.1?}, against {quiet:.1?} with none");
    assert!(wait < 2 * INTERVAL);
}

pub fn lease_lapses() {
    for ranges in [10, 5_000_000] {
        let mut scene = Scene::start(2, ranges);
        scene.sidecars[1].start();
        let [leader, peer] = &scene.sidecars[..] else { unreachable!() };
        has_every_range(peer, ranges);
        let _report = peer.store().report([(ranges, 1)]);
        let held =
            || leader.metric("closedts_active_ranges", &["lease_expired"]) == Some(ranges as f64);
        let entries = || leader.metric("closedts_peer_sent_entries_total", &[]).unwrap();
        let (before, cpu) = (entries(), cpu_seconds(leader));
        let wait = scene.longest_wait(async {
            for _ in 0..5 {
                scene.renews.store(false, Relaxed);
                eventually("the lease lapses", held);
                scene.renews.store(true, Relaxed);
                eventually("the lease returns", || !held());
            }
        });
        let (sent, cpu) = (entries() - before, cpu_seconds(leader) - cpu);
        let store = peer.store();
        let closed = store.verdict(ranges, 1).closed;
        eventually("its ranges close again", || store.verdict(ranges, 1).closed > closed);
        println!(
            "a lease over {ranges} ranges lapsed and returned 5 times: longest wait {wait:.1?}, {sent} entries sent, {cpu:.2} s of CPU"
        );
        assert!(
            wait <= Duration::from_millis(30)
                && sent <= 100.0
                && reconnects(&scene.sidecars) == 0.0
        );
    }
}

/// The first sidecar runs, with a store that leads every range and answers every tick.
struct Scene {
    sidecars: Vec<Sidecar>,
    /// Whether the store renews its shared lease, which lasts three ticks.
    renews: Arc<AtomicBool>,
    /// In nanoseconds, since it was last cleared.
    longest_wait: Arc<AtomicU64>,
    _report: Report,
}

impl Scene {
    fn start(nodes: usize, ranges: u64) -> Self {
        let mut sidecars = plan(nodes);
        sidecars[0].start();
        let store = sidecars[0].store();
        let (mut publish, mut report) = (store.publish(), store.report([(UNRELATED, 1)]));
        publish.reply();
        publish.send(
            promise().lease(2, u64::MAX).range(UNRELATED, REGIONAL, 2).inactive(UNRELATED, 1),
        );
        for first in (1..=ranges).step_by(PER_MESSAGE as usize) {
            let members = || (first..=ranges.min(first + PER_MESSAGE - 1)).map(|range| (range, 1));
            let mut draft = lead(members());
            draft.0.leases[0].expiration = 2;
            publish.send(draft);
            report.applied(members());
        }
        let (renews, longest_wait) = (Arc::new(AtomicBool::new(true)), Arc::default());
        RUNTIME.spawn(answer_ticks(publish, renews.clone()));
        has_every_range(&sidecars[0], ranges);
        let watch = block_on(
            store
                .receiver()
                .watch(api::WatchRequest { range_ids: vec![UNRELATED], ..Default::default() }),
        );
        RUNTIME.spawn(time_watermarks(watch.unwrap().into_inner(), Arc::clone(&longest_wait)));
        Self { sidecars, renews, longest_wait, _report: report }
    }

    /// Runs the work in idle time, so that the clients take no core from the sidecar.
    fn longest_wait(&self, work: impl Future<Output = ()> + Send) -> Duration {
        self.longest_wait.store(0, Relaxed);
        thread::scope(|scope| {
            scope.spawn(|| {
                yield_to_every_other_thread();
                let runtime =
                    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                runtime.block_on(work);
            });
        });
        // A wait that is still going on counts too.
        let during = self.longest_wait.swap(0, Relaxed);
        eventually("the next timestamp comes", || self.longest_wait.load(Relaxed) > 0);
        Duration::from_nanos(during.max(self.longest_wait.load(Relaxed)))
    }
}

/// A thread that is merely nice keeps its core until the end of its time slice, which can be 10 ms.
fn yield_to_every_other_thread() {
    let thread = std::fs::read_link("/proc/thread-self").unwrap();
    let idle = Command::new("chrt")
        .args(["--idle", "--pid", "0"])
        .arg(thread.file_name().unwrap())
        .status();
    assert!(idle.expect("chrt is installed").success());
}

async fn answer_ticks(mut publish: Publish, renews: Arc<AtomicBool>) -> Option<()> {
    loop {
        let target = publish.replies.message().await.ok()??.targets[REGIONAL].timestamp;
        let expiration = target + 3 * INTERVAL.as_nanos() as u64;
        let draft = if renews.load(Relaxed) {
            close(target).lease(SHARED_LEASE, expiration)
        } else {
            close(target)
        };
        publish.requests.send(draft.0).await.ok()?;
    }
}

async fn time_watermarks(
    mut watermarks: tonic::Streaming<api::Watermark>,
    longest: Arc<AtomicU64>,
) {
    let mut last = Instant::now();
    while let Ok(Some(_)) = watermarks.message().await {
        let before = std::mem::replace(&mut last, Instant::now());
        longest.fetch_max((last - before).as_nanos() as u64, Relaxed);
    }
}

/// A connection of its own, on the caller's runtime.
async fn connect(sidecar: &Sidecar) -> Store {
    Store(grpc::endpoint(&sidecar.socket()).unwrap().connect().await.unwrap())
}

fn has_every_range(sidecar: &Sidecar, ranges: u64) {
    eventually("every range is in a group", || {
        // A scrape every moment would be bulk work of its own.
        thread::sleep(Duration::from_millis(50));
        sidecar.metric("closedts_group_members", &[]) == Some(ranges as f64 + 1.0)
    });
}

/// The most that the sidecar has ever had resident. Only Linux tells.
fn peak_mib(sidecar: &Sidecar) -> f64 {
    let status = std::fs::read_to_string(format!(
        "/proc/{}/status",
        sidecar.process.as_ref().unwrap().0.id()
    ))
    .unwrap();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
    });
    kib.unwrap() / 1024.0
}

/// A message as its bytes, since 33 million entries would take gigabytes as values.
#[derive(Clone, Debug)]
struct Encoded(Bytes);

impl Message for Encoded {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
