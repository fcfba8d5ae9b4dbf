//! Faults of the machine. Each is confined to the sidecar's own process or mount namespace.

use std::{
    fs, net::TcpStream, os::unix::net::UnixStream, process::Command, thread::sleep, time::Duration,
};

use super::rig::Rig;
use crate::{
    cluster::{Sidecar, binary, eventually},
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
    let mut rig = Rig::plan(2);
    let address = std::mem::take(&mut rig.sidecars[0].peers[1].1);
    let (host, port) = address.split_once(':').unwrap();
    rig.sidecars[0].peers[1].1 = format!("late.test:{port}");
    let hosts = rig.sidecars[0].path("hosts");
    fs::write(&hosts, "").unwrap();
    fs::write(rig.sidecars[0].path("nsswitch"), "hosts: files\n").unwrap();
    let own_names = "mount --bind hosts /etc/hosts && mount --bind nsswitch /etc/nsswitch.conf";
    start_under(&mut rig.sidecars[0], &["unshare", "--map-root-user", "--mount", "sh"], own_names);
    eventually("the name fails", || rig.sidecars[0].log().contains("cannot resolve late.test"));
    sleep(Duration::from_secs(3));
    rig.sidecars[1].start();
    fs::write(&hosts, format!("{host} late.test\n")).unwrap();
    rig.recovers("a peer and its name came to exist");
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
