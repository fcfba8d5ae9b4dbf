//! Who gets in.

use std::{fs, os::unix::fs::PermissionsExt, process::Command, sync::Arc};

use closedts_tests::{
    cluster::{Sidecar, binary, closedts, cluster, eventually, planned},
    promise::lead,
    store::block_on,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// Starts both, and has node 1 promise something that node 2 must never hear.
fn is_refused(mut sidecars: [Sidecar; 2], config: impl Fn(String) -> String, reason: &str) {
    let [a, b] = &mut sidecars;
    b.start();
    a.write_config(&config(a.config()));
    a.start_with(Command::new(binary()));
    let (publish, _report) = (a.store().publish(), b.store().report([(7, 5)]));
    publish.send(lead([(7, 5)]).close(100));
    eventually("it is counted", || {
        b.metric("closedts_peers_refused_total", &[reason]) >= Some(3.0)
    });
    eventually("it is logged", || b.log().contains("refused a peer"));
    assert_eq!((b.store().verdict(7, 1).closed, b.links_up()), (0, 0));
    assert!(
        (1..=2).contains(&b.log().matches("refused a peer").count()),
        "it is logged, but not each time"
    );
    let key = fs::read_to_string(a.path("certs/node-2.key")).unwrap();
    assert!(!(b.log() + &b.get("/").unwrap()).contains(key.lines().nth(1).unwrap()));
}

#[test]
fn a_certificate_from_another_ca() {
    let sidecars = planned();
    closedts(&sidecars[0].path(""), &["certs", "--out", "other", "1"]);
    is_refused(sidecars, |config| config.replace("certs/node-1", "other/node-1"), "certificate");
}

#[test]
fn an_expired_certificate() {
    let sidecars = planned();
    let read = |name| fs::read_to_string(sidecars[0].path(name)).unwrap();
    let key = |name| rcgen::KeyPair::from_pem(&read(name)).unwrap();
    let issuer =
        rcgen::Issuer::from_ca_cert_pem(&read("certs/ca.crt"), key("certs/ca.key")).unwrap();
    let mut params = rcgen::CertificateParams::new(["node-1".into()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = params.signed_by(&key("certs/node-1.key"), &issuer).unwrap();
    fs::write(sidecars[0].path("certs/node-1.crt"), expired.pem()).unwrap();
    is_refused(sidecars, |config| config, "certificate");
}

#[test]
fn a_certificate_for_another_node_than_the_one_claimed_or_dialled() {
    let sidecars = planned();
    closedts(&sidecars[0].path(""), &["certs", "--out", "certs", "9"]);
    let wrong = |config: String| config.replace("certs/node-1", "certs/node-9");
    sidecars[0].write_config(&wrong(sidecars[0].config()));
    assert!(sidecars[0].cli(&["run", "--check"]).2.contains("will refuse it"));
    is_refused(sidecars, wrong, "identity");
}

#[test]
fn a_node_that_is_not_in_the_peer_list() {
    let mut sidecars = planned();
    sidecars[1].peers.remove(0);
    is_refused(sidecars, |config| config, "unknown_peer");
}

#[test]
fn another_cluster() {
    is_refused(planned(), |config| format!("cluster = \"other\"\n{config}"), "cluster");
}

#[test]
fn no_certificate_or_an_unknown_protocol_version() {
    let [_, mut b] = planned();
    b.start();
    for (protocol, has_certificate, reason) in
        [("closedts/1", false, "certificate"), ("closedts/2", true, "version")]
    {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(b.path("certs/ca.crt")).unwrap()).unwrap();
        #[allow(deprecated, reason = "ring is the only provider here")]
        let builder = rustls::ClientConfig::builder().with_root_certificates(roots);
        let chain = vec![CertificateDer::from_pem_file(b.path("certs/node-1.crt")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(b.path("certs/node-1.key")).unwrap();
        let mut tls = if has_certificate {
            builder.with_client_auth_cert(chain, key).unwrap()
        } else {
            builder.with_no_client_auth()
        };
        tls.alpn_protocols = vec![protocol.into()];
        let config = quinn::ClientConfig::new(Arc::new(
            quinn::crypto::rustls::QuicClientConfig::try_from(tls).unwrap(),
        ));
        let ended = block_on(async {
            let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
            match endpoint.connect_with(config, b.listen, "node-2").unwrap().await {
                Ok(connection) => connection.closed().await,
                Err(error) => error,
            }
        });
        assert!(matches!(ended, quinn::ConnectionError::ConnectionClosed(_)), "{ended}");
        eventually(reason, || b.metric("closedts_peers_refused_total", &[reason]) >= Some(1.0));
    }
}

#[test]
fn the_api_socket_is_mode_0660_whatever_the_umask() {
    for umask in ["000", "077"] {
        let [mut a] = planned();
        a.write_config(&a.config());
        let mut command = Command::new("sh");
        command.args(["-c", &format!("umask {umask}; exec \"$0\" \"$@\"")]).arg(binary());
        a.start_with(command);
        assert_eq!(a.socket().metadata().unwrap().permissions().mode() & 0o777, 0o660);
    }
}

#[test]
fn a_second_daemon_cannot_take_a_live_socket_and_no_other_file_is_deleted() {
    let [mut a] = cluster();
    let second = |a: &Sidecar| a.cli(&["run", "--supervised"]).2;
    assert!(second(&a).contains("api_socket: 1.sock is in use"));
    fs::remove_file(a.path("1.sock.lock")).unwrap();
    assert!(second(&a).contains("api_socket: 1.sock is in use"));
    assert_eq!(a.cli(&["status"]).0, Some(0));
    a.process = None;
    fs::remove_file(a.socket()).unwrap();
    fs::write(a.socket(), "precious").unwrap();
    assert!(second(&a).contains("1.sock exists and is not a socket"));
    assert_eq!(fs::read_to_string(a.socket()).unwrap(), "precious");
}
