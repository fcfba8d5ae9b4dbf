//! A sidecar's surroundings misbehave: its log, its clients, its files.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
    time::Duration,
};

use closedts_tests::{
    cluster::{Process, Sidecar, Signal, binary, closedts, cluster, eventually, planned},
    promise::promise,
    store::{block_on, read},
};
use closedts_wire::{api, limits};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair};

fn file(sidecar: &Sidecar, name: &str) -> String {
    fs::read_to_string(sidecar.path("certs").join(name)).unwrap()
}

/// Signs node 1's key anew.
fn reissue(sidecar: &Sidecar, change: impl FnOnce(&mut CertificateParams)) {
    let key = |name| KeyPair::from_pem(&file(sidecar, name)).unwrap();
    let issuer = Issuer::from_ca_cert_pem(&file(sidecar, "ca.crt"), key("ca.key")).unwrap();
    let mut params = CertificateParams::new(["node-1".into()]).unwrap();
    change(&mut params);
    let certificate = params.signed_by(&key("node-1.key"), &issuer).unwrap();
    fs::write(sidecar.path("certs/node-1.crt"), certificate.pem()).unwrap();
}

#[test]
fn a_full_pipe_on_standard_error_costs_only_log_lines() {
    let [mut a] = planned();
    a.write_config(&a.config());
    let mut command = Command::new(binary());
    command.args(["run", "--supervised", "--config"]).arg(a.config_path()).env("RUST_LOG", "trace");
    a.process =
        Some(Process(command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()));
    eventually("it is ready", || a.get("/readyz").is_some());
    let mut publish = a.store().publish();
    eventually("lines are dropped", || {
        drop(a.store().report([(7, 5)]));
        publish.reply();
        publish.send(promise());
        a.metric("closedts_log_lines_dropped_total", &[]) > Some(0.0)
    });
    publish.reply();
    assert!(a.get("/healthz").is_some());
    assert_eq!(a.stop(Signal::TERM).code(), Some(0));
}

#[test]
fn checks_that_time_out_during_a_pause_end_no_other_call() {
    let [a] = cluster();
    let store = a.store();
    let (mut publish, mut report) = (store.publish(), store.report([(7, 5)]));
    a.signal(Signal::STOP);
    let timed_out = |_| async {
        let request =
            api::CheckRequest { reads: vec![read(7, 1)], wait: None, ..Default::default() };
        tokio::time::timeout(Duration::from_millis(100), store.receiver().check(request)).await
    };
    block_on(futures_util::future::join_all((0..300).map(timed_out)));
    // It is queued behind the cancellations, so they have all been sent when it has.
    publish.send(promise());
    publish.send(promise());
    a.signal(Signal::CONT);
    report.applied([(7, 6)]);
    for _ in 0..3 {
        publish.reply();
        publish.send(promise());
    }
}

#[test]
fn slow_http_clients_cannot_lock_the_health_check_out() {
    let [a] = cluster();
    let trickle = |_| {
        let mut client = TcpStream::connect(a.http).unwrap();
        client.write_all(b"G").unwrap();
        client
    };
    let slow: Vec<_> = (0..limits::CONNECTIONS).map(trickle).collect();
    assert_eq!(a.get("/healthz").as_deref(), Some("ok\n"));
    assert_eq!((&slow[0]).read(&mut [0]).unwrap_or(0), 0, "the oldest made room");
}

#[test]
fn a_sidecar_whose_socket_is_deleted_is_not_ready_until_it_has_bound_it_again() {
    let [mut a] = planned();
    fs::create_dir(a.path("run")).unwrap();
    a.write_config(&a.config().replace("1.sock", "run/1.sock"));
    a.start_with(Command::new(binary()));
    fs::remove_file(a.path("run/1.sock")).unwrap();
    eventually("it is bound again", || a.cli(&["status"]).0 == Some(0));
    fs::rename(a.path("run"), a.path("old")).unwrap();
    assert_eq!((a.get("/readyz"), a.get("/healthz").is_some()), (None, true));
    fs::create_dir(a.path("run")).unwrap();
    eventually("it is back", || a.get("/readyz").is_some() && a.cli(&["status"]).0 == Some(0));
}

#[test]
fn a_refused_config_does_not_block_a_renewed_certificate() {
    let [a, _b] = cluster();
    let expiry = || a.metric("closedts_certificate_expiry_timestamp_seconds", &[]).unwrap();
    let before = expiry();
    a.write_config(&a.config().replace("10ms", "0ms").replace("node-1.crt", "other.crt"));
    eventually("it is refused", || a.metric("closedts_config_reload_ok", &[]) == Some(0.0));
    reissue(&a, |_| {});
    eventually("the certificate is taken up", || expiry() > before);
    assert_eq!(a.metric("closedts_config_reload_ok", &[]), Some(0.0));
}

#[test]
fn check_and_reload_refuse_what_could_never_work() {
    type Spoil = fn(&Sidecar);
    let cases: [(Spoil, &str); 4] = [
        (
            |a| {
                reissue(a, |params| {
                    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]
                })
            },
            "tls.cert: its extended key usage lacks serverAuth",
        ),
        (
            |a| {
                reissue(a, |params| {
                    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]
                })
            },
            "tls.cert: its extended key usage lacks clientAuth",
        ),
        (
            |a| {
                let mut params = CertificateParams::default();
                params.distinguished_name = rcgen::DistinguishedName::new();
                params.distinguished_name.push(rcgen::DnType::CommonName, "closedts CA");
                params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
                params.not_after = rcgen::date_time_ymd(2020, 1, 1);
                let expired = params.self_signed(&KeyPair::from_pem(&file(a, "ca.key")).unwrap());
                fs::write(a.path("certs/ca.crt"), expired.unwrap().pem()).unwrap();
            },
            "tls.ca: the authority that signed this node's certificate has expired",
        ),
        (|a| fs::rename(a.path("run"), a.path("old")).unwrap(), "run does not exist; create it"),
    ];
    for (spoil, problem) in cases {
        let [mut a, _] = planned();
        fs::create_dir(a.path("run")).unwrap();
        a.write_config(&a.config().replace("1.sock", "run/1.sock"));
        a.start_with(Command::new(binary()));
        spoil(&a);
        let (code, _, error) = closedts(&a.path(""), &["run", "--check", "--config", "1.toml"]);
        assert!(code == Some(2) && error.contains(problem), "{problem}: {error}");
        a.signal(Signal::HUP);
        eventually(problem, || {
            a.log().lines().any(|line| line.contains("kept the old") && line.contains(problem))
        });
    }
}
