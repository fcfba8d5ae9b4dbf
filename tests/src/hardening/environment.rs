//! Faults of the machine. Each is confined to the sidecar's own process or mount namespace.

use std::{
    fs, net::TcpStream, os::unix::net::UnixStream, process::Command, thread::sleep, time::Duration,
};

use super::rig::Rig;
use crate::{
    cluster::{Sidecar, binary, eventually, free_udp, own_host},
    faults::{
        clock_steps,
        deployment::{Deployment, Plan},
    },
};

/// `wrapper` ends with a shell, which runs `script` and then the sidecar.
fn start_under(sidecar: &mut Sidecar, wrapper: &[&str], script: &str) {
    sidecar.write_config(&sidecar.config());
    let mut command = Command::new(wrapper[0]);
    command.current_dir(sidecar.path("")).args(&wrapper[1..]);
    command.args(["-c", &format!("{script} && exec \"$0\" \"$@\"")]).arg(binary());
    sidecar.start_with(command);
}

/// It needs `unshare`, and permission to make a user namespace.
pub fn late_names() {
    let (mut rig, host) = with_own_hosts_file();
    eventually("the name fails", || rig.sidecars[0].log().contains("cannot resolve peer.test"));
    sleep(Duration::from_secs(3));
    rig.sidecars[1].start();
    fs::write(rig.sidecars[0].path("hosts"), format!("{host} peer.test\n")).unwrap();
    rig.recovers("a peer and its name came to exist");
}

/// It needs the same.
pub fn two_addresses() {
    let (mut rig, live) = with_own_hosts_file();
    let dead = own_host().to_string();
    for [first, second] in [[&dead, &live], [&live, &dead]] {
        let hosts = format!("{first} peer.test\n{second} peer.test\n");
        fs::write(rig.sidecars[0].path("hosts"), hosts).unwrap();
        rig.sidecars[1].process = None;
        rig.sidecars[1].start();
        rig.recovers("a peer started at one of its name's two addresses");
    }
}

/// Node 1 is running, and knows node 2 as `peer.test`. Node 2 cannot dial. Also returns its host.
fn with_own_hosts_file() -> (Rig, String) {
    let mut rig = Rig::plan(2);
    let address = std::mem::take(&mut rig.sidecars[0].peers[1].1);
    let (host, port) = address.split_once(':').unwrap();
    rig.sidecars[0].peers[1].1 = format!("peer.test:{port}");
    rig.sidecars[1].peers[0].1 = free_udp().to_string();
    for (name, text) in [("hosts", ""), ("nsswitch", "hosts: files\n")] {
        fs::write(rig.sidecars[0].path(name), text).unwrap();
    }
    let own_names = "mount --bind hosts /etc/hosts && mount --bind nsswitch /etc/nsswitch.conf";
    let own_names = format!("{own_names} && export RESOLV_MULTI=on");
    start_under(&mut rig.sidecars[0], &["unshare", "--map-root-user", "--mount", "sh"], &own_names);
    (rig, host.into())
}

/// Only the wall clock steps, under both the store and the sidecar. It needs `faketime`.
pub fn clock_steps() {
    const TEN_YEARS: i64 = 3650 * 86_400;
    type Run = fn(&mut Deployment, i64) -> Duration;
    let runs: [(&str, Run); 3] = [
        ("the leaseholder", clock_steps::on_the_leaseholder),
        ("every node", clock_steps::on_every_node),
        ("a node that starts", clock_steps::on_a_node_that_starts),
    ];
    let mut deployment = Deployment::start(&Plan { faketime: true, ..Plan::default() });
    for (whose, run) in runs {
        for seconds in [1, -1, 3600, -3600, TEN_YEARS, -TEN_YEARS] {
            let took = run(&mut deployment, seconds);
            println!("all works {took:.0?} after a step of {seconds} s on {whose} is undone");
            assert!(took < Duration::from_secs(2));
        }
    }
}

pub fn no_descriptors() {
    let mut rig = Rig::plan(2);
    start_under(&mut rig.sidecars[0], &["sh"], "ulimit -n 64");
    rig.sidecars[1].start();
    rig.recovery();
    let sidecar = &rig.sidecars[0];
    let held: Vec<_> = (0..60)
        .map(|_| {
            (
                UnixStream::connect(sidecar.socket()).unwrap(),
                TcpStream::connect(sidecar.http).unwrap(),
            )
        })
        .collect();
    eventually("it has none left", || sidecar.log().contains("Too many open files"));
    let [p99, _] = rig.staleness(1, Duration::from_secs(5));
    drop(held);
    eventually("it serves again", || {
        sidecar.metric("closedts_config_reload_ok", &[]) == Some(1.0)
            && sidecar.cli(&["status"]).0 == Some(0)
    });
    println!(
        "with no file descriptors left, a follower trails by p99 {p99:.1?}, and the log grows to {} lines",
        sidecar.log().lines().count()
    );
    assert!(p99 < Duration::from_millis(100) && sidecar.log().lines().count() < 20);
}
