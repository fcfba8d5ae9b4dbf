//! Many peers, at the default interval: what they cost, and how soon the mesh forms.

use std::{
    fs,
    net::UdpSocket,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use closedts_node::{Node, NodeId, RangeId, RangeState, Settings, Timestamp, transport::Config};
use rustix::process::{Pid, kill_process};

use super::{
    bare_quic,
    rig::{cpu_seconds, resident_mib},
};
use crate::{
    cluster::{Sidecar, Signal, binary, discovering, eventually, new_node, own_host, plan},
    crowd::{Crowd, lead},
    promise::{GLOBAL, REGIONAL},
};

const SETTLE: Duration = Duration::from_secs(5);
const WATCH: Duration = Duration::from_secs(10);
const LAG: Duration = Duration::from_secs(3);

pub fn ticking_peers(peers: usize, scatter: Duration) {
    let bare = bare_quic::share_for_each(peers, scatter, SETTLE, WATCH);
    println!("bare quinn takes {bare:.4}% of a core for each of {peers} ticking peers");
    let alone = share_of_a_core(&Crowd::start(0, scatter).sidecar);
    let mut crowd = Crowd::start(peers, scatter);
    let (used, mib) = (share_of_a_core(&crowd.sidecar), resident_mib(&crowd.sidecar));
    let each = (used - alone) / peers as f64;
    println!("with {peers} ticking peers: {used:.1}% of a core, {each:.4}% for each, {mib:.0} MiB");
    for (what, path) in [("/metrics", "/metrics"), ("the page", "/")] {
        let (start, bytes) = (Instant::now(), crowd.sidecar.get(path).unwrap().len());
        println!("  {what} takes {:.0?} and {bytes} bytes", start.elapsed());
    }
    let (start, lines) = (Instant::now(), crowd.sidecar.cli(&["status"]).1.lines().count());
    println!("  status takes {:.0?} and {lines} lines", start.elapsed());
    assert_eq!(crowd.sidecar.metric("closedts_peer_reconnects_total", &[]), Some(0.0));
    for _ in 0..3 {
        crowd.sidecar.stop(Signal::KILL);
        crowd.sidecar.spawn(Command::new(binary()));
        let took = crowd.until_fresh();
        println!("  all are fresh {took:.2?} after a restart");
        assert!(took < Duration::from_secs(3));
        sleep(SETTLE);
    }
}

/// Each node leads a range that every other follows.
pub fn mass_start() {
    const NODES: usize = 45;
    let mut sidecars = plan(NODES);
    let stores: Vec<_> = sidecars
        .iter()
        .map(|sidecar| (new_node(sidecar.id), sidecar))
        .map(|((node, driver), sidecar)| (node, driver.connect(sidecar.socket()).unwrap()))
        .collect();
    let mut replicas = Vec::new();
    for (leader, (node, _)) in (1..).zip(&stores) {
        let (_, state) = lead(node, leader, &Settings::policy(REGIONAL));
        let others = stores.iter().filter(|(other, _)| other.id() != node.id());
        replicas.extend(
            others.map(|(other, _)| other.open(&state, &Settings::policy(REGIONAL)).unwrap()),
        );
    }
    for sidecar in &mut sidecars {
        sidecar.settings.clear();
        sidecar.write_config(&sidecar.config());
    }
    for _ in 0..3 {
        let (start, target) = (Instant::now(), Timestamp::wall() - LAG);
        sidecars.iter_mut().for_each(|sidecar| sidecar.spawn(Command::new(binary())));
        replicas
            .iter()
            .for_each(|replica| eventually("it is heard", || replica.closed() >= target));
        let took = start.elapsed();
        println!("{NODES} sidecars that start at once all hear each other after {took:.2?}");
        assert!(took < Duration::from_secs(5));
        sleep(SETTLE);
        sidecars.iter_mut().for_each(|sidecar| sidecar.process = None);
    }
}

/// Node 1 is a sidecar. Its peers are embedded in this process, and each shares a range with it.
pub fn throttled_restart() {
    const PEERS: u64 = 49;
    let mut plans = plan(1 + PEERS as usize);
    for plan in &mut plans {
        plan.settings.clear();
        plan.peers.retain(|&(peer, _)| plan.id == 1 || peer == 1);
        plan.write_config(&plan.config());
    }
    let (mut sidecar, (node, driver)) = (plans.remove(0), new_node(1));
    let _link = driver.connect(sidecar.socket()).unwrap();
    sidecar.start();
    let (_, led) = lead(&node, 1, &Settings::policy(REGIONAL));
    let embed = |plan: &Sidecar| {
        let (peer, driver) = new_node(plan.id);
        let embedded = driver.embed(Config::load(plan.config_path()).unwrap()).unwrap();
        let (_, state) = lead(&peer, plan.id, &Settings::policy(REGIONAL));
        let follow = |node: &Node, state| node.open(state, &Settings::policy(REGIONAL)).unwrap();
        (embedded, [follow(&node, &state), follow(&peer, &led)])
    };
    let peers: Vec<_> = plans.iter().map(embed).collect();
    let leads = || {
        let policies =
            peers.iter().flat_map(|(embedded, _)| embedded.transport().status().policies);
        policies
            .filter(|policy| policy.name == GLOBAL)
            .map(|policy| policy.offset_seconds)
            .collect::<Vec<_>>()
    };
    sleep(SETTLE);
    let before = leads();

    sidecar.stop(Signal::KILL);
    let (start, target) = (Instant::now(), Timestamp::wall() - LAG);
    sidecar.spawn(Command::new(binary()));
    let (mut took, mut rise, done) = (None, 0f64, AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| throttle(&sidecar, 0.06, &done));
        while start.elapsed() < 3 * WATCH {
            sleep(Duration::from_millis(100));
            let is_fresh =
                peers.iter().flat_map(|(_, replicas)| replicas).all(|r| r.closed() >= target);
            took = took.or(is_fresh.then(|| start.elapsed()));
            rise =
                leads().iter().zip(&before).map(|(now, before)| now - before).fold(rise, f64::max);
        }
        done.store(true, Relaxed);
    });
    let flaps = sidecar.metric("closedts_peer_reconnects_total", &[]).unwrap();
    println!(
        "restarted on 60 millicores, a node has its {PEERS} links after {took:.1?}, with {flaps} reconnects; no peer's lead rose by more than {:.2} ms",
        rise * 1e3
    );
    assert!(took.is_some_and(|took| took < WATCH) && rise < 1e-3);
}

pub fn many_dead_peers() {
    const DEAD: u64 = 600;
    let (mut crowd, grave) =
        (Crowd::plan(2 + DEAD as usize), UdpSocket::bind((own_host(), 0)).unwrap());
    crowd.sidecar.peers[3..]
        .iter_mut()
        .for_each(|(_, address)| *address = grave.local_addr().unwrap().to_string());
    crowd.sidecar.start();
    crowd.lead_for(2..4);
    (2..4).for_each(|peer| crowd.start_peer(peer));
    crowd.until_fresh();
    let worst_staleness = |crowd: &Crowd| {
        let samples = (0..2000).map(|_| (sleep(WATCH / 2000), crowd.staleness()).1);
        samples.max().unwrap()
    };
    crowd.lead_for(4..4 + DEAD);
    sleep(WATCH);
    let (mut bytes, mut packet) = (0, [0; 2048]);
    grave.set_nonblocking(true).unwrap();
    while grave.recv(&mut packet).is_ok() {}
    grave.set_nonblocking(false).unwrap();
    let (start, percent) = (Instant::now(), cpu_meter(&crowd.sidecar));
    let stale = thread::scope(|scope| {
        let stale = scope.spawn(|| worst_staleness(&crowd));
        while !stale.is_finished() {
            // With its IPv4 and UDP headers.
            bytes += grave.recv(&mut packet).unwrap() + 28;
        }
        stale.join().unwrap()
    });
    let rate = bytes as f64 / 1e6 / start.elapsed().as_secs_f64();
    let used = percent();
    println!(
        "with {DEAD} dead peers: {used:.1}% of a core and {rate:.2} MB/s; two live ones trail by at most {stale:.0?}"
    );
    assert!(used < 5.0 && rate < 0.5 && stale < Duration::from_millis(100));
}

/// No file names the new node.
pub fn new_node_joins() {
    let mut sidecars = discovering::<6>();
    let (node, driver) = new_node(1);
    let _link = driver.connect(sidecars[0].socket()).unwrap();
    for sidecar in &mut sidecars {
        sidecar.settings = sidecar.settings.replace("10ms", "50ms");
        sidecar.start();
    }
    let (range, state) = lead(&node, 7, &Settings::policy(REGIONAL).followers([NodeId(1)]));
    for sidecar in &sidecars[1..] {
        let (newcomer, driver) = new_node(sidecar.id);
        let _link = driver.connect(sidecar.socket()).unwrap();
        let replica = newcomer
            .open(&RangeState::at(RangeId(7), state.applied().lai), &Settings::policy(REGIONAL));
        let (replica, start, target) = (replica.unwrap(), Instant::now(), Timestamp::wall() - LAG);
        range.configure(&Settings::policy(REGIONAL).followers([NodeId(1), NodeId(sidecar.id)]));
        eventually("it is fresh", || replica.closed() >= target);
        println!("a new node is fresh {:.0?} after a range names it", start.elapsed());
        assert!(start.elapsed() < Duration::from_secs(1));
    }
}

/// In percent, once it has settled.
fn share_of_a_core(sidecar: &Sidecar) -> f64 {
    sleep(SETTLE);
    let percent = cpu_meter(sidecar);
    sleep(WATCH);
    percent()
}

/// Gives the percent of a core since now. That includes one scrape.
fn cpu_meter(sidecar: &Sidecar) -> impl Fn() -> f64 {
    let (start, before) = (Instant::now(), cpu_seconds(sidecar));
    move || {
        let seconds = start.elapsed().as_secs_f64();
        100.0 * (cpu_seconds(sidecar) - before) / seconds
    }
}

/// For a process that may be stopped, and so cannot be asked. It misses threads that have ended.
fn cpu_time(sidecar: &Sidecar) -> Duration {
    let process = sidecar.process.as_ref().expect("it is running").0.id();
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
}

/// Holds the process to a share of a core in periods of 100 ms, as a CPU quota would, by stopping it.
fn throttle(sidecar: &Sidecar, share: f64, done: &AtomicBool) {
    const PERIOD: Duration = Duration::from_millis(100);
    let process = Pid::from_child(&sidecar.process.as_ref().expect("it is running").0);
    let mut allowed = Duration::ZERO;
    while !done.load(Relaxed) {
        let period_ends = Instant::now() + PERIOD;
        // What it did not use is lost, and what it overdrew is paid back.
        allowed = allowed.min(cpu_time(sidecar)) + PERIOD.mul_f64(share);
        while Instant::now() < period_ends {
            let signal = if cpu_time(sidecar) < allowed { Signal::CONT } else { Signal::STOP };
            kill_process(process, signal).unwrap();
            sleep(Duration::from_millis(1));
        }
    }
    kill_process(process, Signal::CONT).unwrap();
}
