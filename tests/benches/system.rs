//! Whole-system figures: real sidecars through their sockets, and the state machines at scale.
//! An argument runs only the benchmarks whose names contain it.

#[path = "system/keeper.rs"]
mod keeper;
#[path = "system/locks.rs"]
mod locks;
#[path = "system/requests.rs"]
mod requests;

use std::{
    future::ready,
    hint::black_box,
    pin::Pin,
    process::Command,
    task::{Context, Waker},
    time::{Duration, Instant},
};

use closedts_node::{Lai, NodeId, RangeId, Timestamp};
use closedts_receiver::Basis;
use closedts_tests::{
    cluster::{PATIENCE, Sidecar, Signal, binary, cluster, eventually},
    pipeline::{Pair, publisher},
    promise::{REGIONAL, close, lead, promise},
    scene::{A, B, C, Scene, at},
    store::{Publish, RUNTIME, Report, block_on, read},
};
use closedts_wire::{
    AppliedWrite, AppliedWrites, Delta,
    api::{self, verdict::Outcome},
    feed::{Consumer, Feeding},
    limits,
};
use futures_util::{FutureExt, StreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

const MILLION: u64 = 1_000_000;

fn main() {
    let benchmarks: [(&str, fn()); 14] = [
        ("restart", restarted_receiver),
        ("peers", many_peers),
        ("renewals", renewals),
        ("lapse", lapse),
        ("check", check),
        ("waiters", waiters),
        ("moves", lease_moves),
        ("keeper", keeper::run),
        ("locks", locks::run),
        ("requests", requests::run),
        ("sets", sets),
        ("streams", streams),
        ("audit", audit),
        ("operator", operator),
    ];
    let args: Vec<_> = std::env::args().skip(1).collect();
    let filter = args.iter().find(|arg| !arg.starts_with('-')).map_or("", String::as_str);
    // `cargo test --all-targets` runs this without `--bench`.
    if args.iter().any(|arg| arg == "--bench") {
        benchmarks.iter().filter(|(name, _)| name.contains(filter)).for_each(|(_, run)| run());
    }
}

fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    black_box(work());
    start.elapsed()
}

fn median(rounds: usize, round: impl FnMut() -> Duration) -> Duration {
    let mut times: Vec<_> = std::iter::repeat_with(round).take(rounds).collect();
    times.sort();
    times[rounds / 2]
}

/// (range, LAI), with ids spread over 1..10N.
fn ranges(count: u64) -> Vec<(u64, u64)> {
    let mut rng = SmallRng::seed_from_u64(1);
    (0..count)
        .map(|n| (10 * n + rng.random_range(1..=10), 10f64.powf(rng.random_range(1.0..6.0)) as u64))
        .collect()
}

/// Node 1 leads the ranges, and node 2 can serve them at 100.
fn loaded(ranges: &[(u64, u64)]) -> ([Sidecar; 2], Publish, Report) {
    let [a, b] = cluster();
    let (publish, report) = (a.store().publish(), b.store().report(ranges.iter().copied()));
    publish.send(lead(ranges.iter().copied()).close(100));
    b.store().reaches(ranges[0].0, 100);
    ([a, b], publish, report)
}

fn restarted_receiver() {
    let ranges = ranges(MILLION);
    let ([_a, mut b], _publish, _) = loaded(&ranges);
    let took = median(5, || {
        b.stop(Signal::KILL);
        time(|| {
            b.start();
            let (store, _report) = (b.store(), b.store().report(ranges.iter().copied()));
            let ends = [ranges[0], ranges[ranges.len() - 1]].map(|(range, _)| read(range, 100));
            assert!(
                store
                    .check(&ends, PATIENCE)
                    .unwrap()
                    .iter()
                    .all(|verdict| verdict.outcome() == Outcome::Serve)
            );
        })
    });
    println!("restart: {took:.0?} from starting the process to serving 1,000,000 ranges");
}

fn many_peers() {
    let ranges = ranges(MILLION);
    for peers in [2, 100] {
        let (mut publisher, mut rng) = (publisher(), SmallRng::seed_from_u64(2));
        let consumers: Vec<_> = (0..peers)
            .map(|peer| publisher.feed().subscribe(Consumer::Peer(NodeId(peer))))
            .collect();
        let mut declared = lead(ranges.iter().copied());
        for range in &mut declared.0.ranges {
            let first = rng.random_range(0..peers);
            range.followers = vec![first, (first + rng.random_range(1..peers)) % peers, u64::MAX];
        }
        let (mut round, mut sent) = (0, (0, 0));
        let mut tick = |reply| {
            publisher.handle_reply(reply, Timestamp::NONE).unwrap();
            sent = (0, 0);
            for &consumer in &consumers {
                while let Some(change) = publisher.poll_change(consumer) {
                    let frames = change.frames(limits::FRAME_ENTRIES);
                    sent.0 += change.update().delta.entries();
                    sent.1 += frames.iter().map(|body| body.len()).sum::<usize>();
                }
            }
        };
        tick(declared.into_reply());
        let took = median(21, || {
            round += 1;
            let changed = ranges.iter().skip(round).step_by(100);
            let promise = changed
                .fold(close(round as u64), |draft, &(range, lai)| draft.inactive(range, lai + 3));
            let reply = promise.into_reply();
            time(|| tick(reply))
        });
        println!(
            "peers: with {peers}, a tick of 10,000 changes sends {} entries in {} bytes, and takes {took:.2?}",
            sent.0, sent.1
        );
    }
}

fn renewals() {
    // 100,000 leases that are renewed every 3 s are 333 renewals in a tick of 10 ms.
    for leases in [100_000, MILLION] {
        let mut pair = Pair::new([]);
        let lease = |draft: closedts_tests::promise::Draft, id| {
            draft.lease(id, 2 * MILLION + id).range(id, REGIONAL, id).inactive(id, 1)
        };
        pair.send((0..leases).fold(promise(), lease));
        let mut tick = 0;
        let took = median(201, || {
            tick += 1;
            let renewed = (333 * tick..333 * (tick + 1))
                .fold(close(tick), |draft, id| draft.lease(id, 4 * MILLION + id));
            time(|| assert_eq!(pair.send(renewed)[0].entries(), 0))
        });
        println!(
            "renewals: a tick with 333 of them takes {took:.1?} among {leases} per-range leases, and names no range"
        );
    }
}

/// From the store's reply, through the codec, to a follower's table.
fn lapse() {
    for count in [10, 5 * MILLION] {
        let mut pair = Pair::new([(count, 1)]);
        pair.send(lead((1..=count).map(|range| (range, 1))).close(100));
        let (mut now, mut entries) = (100, 0);
        let took = median(201, || {
            now += 100;
            let (lapses, returns) = (close(now).lease(1, now), close(now + 1).lease(1, now + 2));
            time(|| {
                let mut deltas = pair.send(lapses);
                assert!(pair.closed(count) < now);
                deltas.extend(pair.send(returns));
                assert_eq!(pair.closed(count), now + 1);
                entries = deltas.iter().map(Delta::entries).sum();
            })
        });
        println!(
            "lapse: a shared lease over {count} ranges lapses and returns in {took:.1?}, with {entries} range entries"
        );
    }
}

fn check() {
    let ranges = ranges(MILLION);
    let ([_a, b], _publish, _report) = loaded(&ranges);
    let (mut receiver, mut rng) = (b.store().receiver(), SmallRng::seed_from_u64(3));
    let mut request = |size| api::CheckRequest {
        reads: (0..size).map(|_| read(ranges[rng.random_range(0..ranges.len())].0, 100)).collect(),
        wait: None,
        ..Default::default()
    };
    for size in [1000, 100_000] {
        let took = median(21, || {
            let request = request(size);
            time(|| {
                let verdicts = block_on(receiver.check(request)).unwrap().into_inner().verdicts;
                assert!(verdicts.iter().all(|verdict| verdict.outcome() == Outcome::Serve));
            })
        });
        println!(
            "check: batches of {size} answer {:.1} million reads a second",
            size as f64 / took.as_secs_f64() / 1e6
        );
    }
    let (mut health, requests) =
        (HealthClient::new(b.store().0), (0..10_001).map(|_| request(1)).collect::<Vec<_>>());
    let times = block_on(RUNTIME.spawn(async move {
        let mut times = [Vec::new(), Vec::new()];
        for request in requests {
            let start = Instant::now();
            receiver.check(request).await.unwrap();
            times[0].push(start.elapsed());
            let start = Instant::now();
            health.check(HealthCheckRequest::default()).await.unwrap();
            times[1].push(start.elapsed());
        }
        times
    }));
    let [single, empty] =
        times.unwrap().map(|mut times| median(times.len(), || times.pop().unwrap()));
    println!(
        "check: a single one takes {single:.1?}, {:.2}x an empty call",
        single.div_duration_f64(empty)
    );
}

fn waiters() {
    let ranges = ranges(100_000);
    let mut pairs = [(); 2].map(|()| Pair::new(ranges.iter().copied()));
    pairs.iter_mut().for_each(|pair| _ = pair.send(lead(ranges.iter().copied())));
    let table = pairs[1].follower.table().clone();
    let wait = |&(range, _): &(u64, u64)| {
        table.wait(
            table.replica(RangeId(range)).unwrap(),
            Timestamp(MILLION + range),
            Basis::Resolved,
        )
    };
    let mut waits: Vec<_> = ranges.iter().map(wait).collect();
    let mut context = Context::from_waker(Waker::noop());
    assert!(waits.iter_mut().all(|wait| Pin::new(wait).poll(&mut context).is_pending()));
    let (mut closed, mut times) = (0, [Vec::new(), Vec::new()]);
    for _ in 0..101 {
        for (pair, times) in pairs.iter_mut().zip(&mut times) {
            times.push(
                time(|| (1..=100).for_each(|step| _ = pair.send(close(closed + step)))) / 100,
            );
        }
        closed += 100;
    }
    let [without, with] = times.map(|mut times| median(times.len(), || times.pop().unwrap()));
    println!(
        "waiters: a tick from sender to table takes {with:.2?} with 100,000 waiting reads, and {without:.2?} with none"
    );
}

fn scene(count: u64) -> Scene {
    let mut scene = Scene::led(REGIONAL, 9000);
    for range in 2..=count {
        scene.create(range, REGIONAL);
        scene.acquire(A, range, 9000);
    }
    scene.tick(110);
    scene
}

fn lease_moves() {
    for count in [100_000, MILLION] {
        let mut scene = scene(count);
        for range in (1..=count).step_by(2) {
            scene.commit(&scene.range(A, range).transfer(scene.lease(B, 9000)).unwrap()).unwrap();
        }
        scene.network.end_audits();
        scene.set_time(200);
        let network = &mut scene.network;
        let took = time(|| {
            for from in [A, B, C] {
                network.begin_tick(from);
                // As a transport does, each batch of a long answer goes out before the next is made.
                while network.answer(from).is_some() {
                    network.publish(from);
                    [A, B, C].into_iter().for_each(|to| network.flush(from, to));
                }
            }
        });
        assert_eq!(scene.closed(2, 1), 190);
        println!(
            "moves: with half of {count} leases moved at once, three nodes and sidecars take {took:.2?} of one thread to tick"
        );
    }
}

fn sets() {
    let mut scene = scene(100_000);
    let node = scene.node(B);
    for (round, count) in [10, 100_000].into_iter().enumerate() {
        let set: Vec<_> = (1..=count).map(RangeId).collect();
        let negotiate = median(21, || time(|| node.negotiate(&set, at(1)).unwrap()));
        let (mut watch, mut now) = (Box::pin(node.watch(&set)), 200 + 100 * round as u64);
        let watched = median(21, || {
            now += 1;
            scene.tick(now);
            time(|| watch.next().now_or_never().unwrap().unwrap().unwrap())
        });
        println!(
            "sets: over {count} ranges, negotiate takes {negotiate:.1?} and each item of a watch {watched:.1?}"
        );
    }
}

fn streams() {
    for count in [1000, MILLION] {
        let ranges = ranges(count);
        let ([_a, b], publish, _report) = loaded(&ranges);
        let (mut receiver, range_ids) =
            (b.store().receiver(), ranges.iter().map(|range| range.0).collect::<Vec<_>>());
        let request =
            api::NegotiateRequest { range_ids: range_ids.clone(), oldest: 1, ..Default::default() };
        let negotiate = median(5, || {
            time(|| {
                assert_eq!(
                    block_on(receiver.negotiate(request.clone())).unwrap().get_ref().timestamp,
                    100
                )
            })
        });
        let follow = median(5, || {
            time(|| {
                let (mut updates, mut members) = (
                    block_on(receiver.follow(api::FollowRequest::default())).unwrap().into_inner(),
                    0,
                );
                while members < ranges.len() {
                    members += block_on(updates.message())
                        .unwrap()
                        .unwrap()
                        .groups
                        .iter()
                        .map(|group| group.lais.len())
                        .sum::<usize>();
                }
            })
        });
        let (mut watermarks, mut closed) = (
            block_on(receiver.watch(api::WatchRequest { range_ids, ..Default::default() }))
                .unwrap()
                .into_inner(),
            100,
        );
        let watch = median(6, || {
            time(|| {
                publish.send(close(closed));
                assert_eq!(block_on(watermarks.message()).unwrap().unwrap().closed, closed);
                closed += 1;
            })
        });
        let checks = ranges.into_iter().cycle().take(100_000).map(|(range, _)| api::CheckRequest {
            reads: vec![read(range, 100)],
            wait: None,
            ..Default::default()
        });
        let streamed = time(|| {
            let responses = block_on(receiver.check_stream(stream::iter(checks))).unwrap();
            let served = responses.into_inner().filter(|response| {
                let verdicts = &response.as_ref().unwrap().verdicts;
                ready(verdicts.iter().map(api::Verdict::outcome).eq([Outcome::Serve]))
            });
            assert_eq!(block_on(served.count()), 100_000);
        });
        println!(
            "streams: over {count} ranges, Negotiate takes {negotiate:.1?}, Follow's first state {follow:.1?}, a Promise to its Watch item {watch:.1?}, and a streamed Check {:.1?}",
            streamed / 100_000
        );
    }
}

fn audit() {
    let ranges = ranges(MILLION);
    for on in [false, true] {
        let (mut pair, mut round) = (Pair::new(ranges.iter().copied()), 0);
        pair.send(lead(ranges.iter().copied()));
        if on {
            pair.follower.receiver.start_audit();
        }
        let took = median(41, || {
            round += 1;
            let changed = || {
                ranges
                    .iter()
                    .skip(round as usize)
                    .step_by(100)
                    .map(|&(range, lai)| (range, lai + 1))
            };
            let promise =
                changed().fold(close(round), |draft, (range, lai)| draft.inactive(range, lai));
            let write = |(range, lai)| AppliedWrite {
                range: RangeId(range),
                lai: Lai(lai),
                timestamp: Timestamp(round),
            };
            let writes =
                AppliedWrites { writes: changed().map(write).collect(), ..Default::default() };
            time(|| {
                pair.follower.receiver.audit(&writes);
                pair.send(promise)
            })
        });
        println!(
            "audit: with it {}, a tick of 10,000 written ranges takes {took:.1?} from sender to table",
            if on { "on" } else { "off" }
        );
    }
}

fn operator() {
    for count in [1000, MILLION] {
        let ranges = ranges(count);
        let ([_a, b], _publish, _report) = loaded(&ranges);
        let range = ranges[0].0.to_string();
        eventually("the sidecar has settled", || {
            b.metric("closedts_table_ranges", &[]) == Some(count as f64)
        });
        let pages = ["/metrics", &format!("/?range={range}")]
            .map(|path| median(51, || time(|| b.get(path).unwrap())));
        let commands = [&["status"][..], &["explain", &range], &["check", &range, "--at", "100"]]
            .map(|args| {
                let mut command = Command::new(binary());
                command.args(args).arg("--socket").arg(b.socket());
                median(21, || time(|| assert!(command.output().unwrap().status.success())))
            });
        println!(
            "operator: with {count} ranges, [/metrics, page] take {pages:.2?}, and [status, explain, check] {commands:.1?}"
        );
    }
}
