//! Who gets in.

use std::{
    fs, os::unix::fs::PermissionsExt, path::Path, process::Command, sync::Arc, time::Duration,
};

use closedts_node::{Clock, Link, Node, NodeId, PeerAddress, Timestamp};
use closedts_tests::{
    cluster::{
        Sidecar, Signal, binary, closedts, cluster, discovering, eventually, free_udp, planned,
    },
    promise::{close, lead},
    store::block_on,
};
use rcgen::{CertificateParams, KeyPair, SanType};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// How node 2 would come to admit node 1.
#[derive(Clone, Copy)]
enum Way {
    Listed,
    Discovery,
    /// Its store names it.
    Store,
}

const EVERY_WAY: [Way; 3] = [Way::Listed, Way::Discovery, Way::Store];

/// Node 1 always lists node 2. The link belongs to node 2's store, if that names node 1.
fn pair(way: Way) -> ([Sidecar; 2], Option<Link>) {
    let [mut a, mut b] = if matches!(way, Way::Discovery) { discovering() } else { planned() };
    a.peers = vec![(2, b.listen.to_string())];
    let link = matches!(way, Way::Store).then(|| {
        b.peers.clear();
        let (node, driver) = Node::new(NodeId(2), Clock::system(Duration::ZERO));
        node.set_peers([PeerAddress::new(NodeId(1), a.listen.to_string())]);
        driver.connect(b.socket()).unwrap()
    });
    ([a, b], link)
}

/// Gives the node a new key and certificate from the cluster's authority.
fn reissue(sidecar: &Sidecar, key: KeyPair, change: impl FnOnce(&mut CertificateParams)) {
    let read = |name| fs::read_to_string(sidecar.path(name)).unwrap();
    let authority = KeyPair::from_pem(&read("certs/ca.key")).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(&read("certs/ca.crt"), authority).unwrap();
    let mut params = CertificateParams::new([format!("node-{}", sidecar.id)]).unwrap();
    change(&mut params);
    let file = |kind| sidecar.path(&format!("certs/node-{}.{kind}", sidecar.id));
    fs::write(file("crt"), params.signed_by(&key, &issuer).unwrap().pem()).unwrap();
    fs::write(file("key"), key.serialize_pem()).unwrap();
}

fn rename(sidecar: &Sidecar, name: SanType) {
    reissue(sidecar, KeyPair::generate().unwrap(), |params| params.subject_alt_names = vec![name]);
}

/// Returns when it expires.
fn expire_in(sidecar: &Sidecar, seconds: u64) -> Timestamp {
    let expires = Duration::from_secs(Timestamp::wall().0 / 1_000_000_000 + seconds);
    let not_after = rcgen::date_time_ymd(1970, 1, 1) + expires;
    reissue(sidecar, KeyPair::generate().unwrap(), |params| params.not_after = not_after);
    Timestamp::NONE + expires
}

/// As the docs have an operator find it.
fn fingerprint(sidecar: &Sidecar) -> String {
    fingerprint_of(&sidecar.path(&format!("certs/node-{}.crt", sidecar.id)))
}

fn fingerprint_of(certificate: &Path) -> String {
    let script = "openssl x509 -in \"$0\" -pubkey -noout | openssl pkey -pubin -outform der | openssl dgst -sha256 -r";
    let output = Command::new("sh").args(["-c", script]).arg(certificate).output().unwrap();
    String::from_utf8(output.stdout).unwrap()[..64].into()
}

/// Starts both, and has node 1 promise something that node 2 must never hear.
fn is_refused(mut sidecars: [Sidecar; 2], config: impl Fn(String) -> String, reason: &str) {
    let [a, b] = &mut sidecars;
    b.start();
    a.write_config(&config(a.config()));
    a.start_with(Command::new(binary()));
    let publish = a.store().publish();
    publish.send(lead([(7, 5)]).close(100));
    eventually("it is counted", || {
        b.metric("closedts_peers_refused_total", &[reason]) >= Some(3.0)
    });
    eventually("it is logged", || b.log().contains("refused a peer"));
    assert_eq!((b.metric("closedts_table_ranges", &[]), b.links_up()), (Some(0.0), 0));
    assert!(
        (1..=2).contains(&b.log().matches("refused a peer").count()),
        "it is logged, but not each time"
    );
    let key = fs::read_to_string(a.path("certs/node-2.key")).unwrap();
    assert!(!(b.log() + &b.get("/").unwrap()).contains(key.lines().nth(1).unwrap()));
}

/// Has node 2 dial node 1, which never dials itself.
fn is_refused_when_dialled(mut sidecars: [Sidecar; 2]) {
    sidecars[0].peers.clear();
    sidecars[1].peers = vec![(1, sidecars[0].listen.to_string())];
    sidecars.iter_mut().for_each(Sidecar::start);
    let b = &sidecars[1];
    eventually("it is counted", || {
        b.metric("closedts_peers_refused_total", &["identity"]) >= Some(2.0)
    });
    assert_eq!(b.links_up(), 0);
}

fn is_heard(sidecars: &mut [Sidecar; 2]) {
    sidecars.iter_mut().for_each(Sidecar::start);
    let publish = sidecars[0].store().publish();
    publish.send(lead([(7, 5)]).close(100));
    eventually("it is heard", || sidecars[1].metric("closedts_table_ranges", &[]) == Some(1.0));
}

#[test]
fn a_node_with_its_own_certificate_is_heard_by_every_way_in() {
    EVERY_WAY.into_iter().for_each(|way| is_heard(&mut pair(way).0));
}

#[test]
fn a_certificate_from_another_ca() {
    for (sidecars, _link) in EVERY_WAY.map(pair) {
        closedts(&sidecars[0].path(""), &["certs", "--out", "other", "1"]);
        is_refused(
            sidecars,
            |config| config.replace("certs/node-1", "other/node-1"),
            "certificate",
        );
    }
}

#[test]
fn an_expired_certificate() {
    for (sidecars, _link) in EVERY_WAY.map(pair) {
        let in_2020 =
            |params: &mut CertificateParams| params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        reissue(&sidecars[0], KeyPair::generate().unwrap(), in_2020);
        is_refused(sidecars, |config| config, "certificate");
    }
}

#[test]
fn a_certificate_for_another_node_than_the_one_claimed_or_dialled() {
    for (sidecars, _link) in EVERY_WAY.map(pair) {
        closedts(&sidecars[0].path(""), &["certs", "--out", "certs", "9"]);
        let wrong = |config: String| config.replace("certs/node-1", "certs/node-9");
        sidecars[0].write_config(&wrong(sidecars[0].config()));
        assert!(sidecars[0].cli(&["run", "--check"]).2.contains("will refuse it"));
        is_refused(sidecars, wrong, "identity");
    }
}

#[test]
fn a_wildcard_stands_for_no_node() {
    let plan = || {
        let mut sidecars = pair(Way::Discovery).0;
        for (sidecar, name) in sidecars.iter_mut().zip(["*.store.test", "N2.store.test"]) {
            sidecar.settings += "\nname = \"n{node_id}.store.test\"";
            rename(sidecar, SanType::DnsName(name.try_into().unwrap()));
        }
        sidecars
    };
    let sidecars = plan();
    sidecars[0].write_config(&sidecars[0].config());
    assert!(sidecars[0].cli(&["run", "--check"]).2.contains("a wildcard stands for no node"));
    is_refused(sidecars, |config| config, "identity");
    is_refused_when_dialled(plan());
}

#[test]
fn a_spiffe_id_names_one_node() {
    let plan = |first: &str| {
        let mut sidecars = pair(Way::Discovery).0;
        for (sidecar, id) in sidecars.iter_mut().zip([first, "spiffe://store.test/node/2"]) {
            sidecar.settings += "\nname = \"spiffe://store.test/node/{node_id}\"";
            rename(sidecar, SanType::URI(id.try_into().unwrap()));
        }
        sidecars
    };
    is_heard(&mut plan("spiffe://store.test/node/1"));
    for other in ["spiffe://store.test/node/11", "spiffe://other.test/node/1"] {
        is_refused(plan(other), |config| config, "identity");
        is_refused_when_dialled(plan(other));
    }
}

#[test]
fn discovery_does_not_admit_a_listed_nodes_certificate_under_a_second_id() {
    let mut sidecars = pair(Way::Discovery).0;
    let fifth = format!("node_id = 5\naddress = \"{}\"\nname = \"node-1\"", free_udp());
    sidecars[1].settings += &format!("\n[[peers]]\n{fifth}");
    is_refused(sidecars, |config| config, "unknown_peer");
}

#[test]
fn a_denied_node_or_key_is_cut_off_at_once_and_stays_out() {
    let denials: [fn(&Sidecar) -> String; 2] =
        [|_| "nodes = [1]".into(), |a| format!("keys = [\"{}\"]", fingerprint(a).to_uppercase())];
    for (way, deny) in EVERY_WAY.into_iter().flat_map(|way| denials.map(|deny| (way, deny))) {
        let (mut sidecars, _link) = pair(way);
        is_heard(&mut sidecars);
        let [a, b] = &sidecars;
        assert!(b.cli(&["status", "--json"]).1.contains(&fingerprint(a)));
        b.write_config(&format!("{}\n[deny]\n{}", b.config(), deny(a)));
        b.signal(Signal::HUP);
        eventually("it is refused", || {
            b.metric("closedts_peers_refused_total", &["denied"]) >= Some(1.0)
        });
        assert_eq!((b.links_up(), b.metric("closedts_config_reload_ok", &[])), (0, Some(1.0)));
        eventually("it is told why", || a.cli(&["status"]).1.contains("is denied"));
    }
}

#[test]
fn a_link_ends_when_its_peers_certificate_expires_unless_that_was_renewed() {
    let mut sidecars = planned::<3>();
    let expiries = [1, 2].map(|peer| expire_in(&sidecars[peer], 8));
    sidecars.iter_mut().for_each(Sidecar::start);
    let [a, renewed, lapsed] = &sidecars;
    eventually("all are linked", || a.links_up() == 4);
    expire_in(renewed, 3600);

    eventually("one link ends", || a.links_up() == 2);
    assert!(Timestamp::wall() > expiries[1]);
    eventually("it says why", || {
        (a.log() + &lapsed.log()).contains("the certificate of node 3 has expired")
    });
    let (publish, _report) = (renewed.store().publish(), a.store().report([(7, 5)]));
    publish.send(lead([(7, 5)]));
    publish.send(close(100));
    a.store().reaches(7, 100);
    assert_eq!(a.metric("closedts_peer_reconnects_total", &["peer=\"2\""]), Some(0.0));
    assert!(a.cli(&["status", "--json"]).1.contains(&fingerprint(renewed)));
}

/// Makes a second authority in `other`, and returns a config in which the node trusts both.
fn trusting_both(sidecar: &Sidecar) -> String {
    closedts(&sidecar.path(""), &["certs", "--out", "other", "1"]);
    let both =
        ["certs", "other"].map(|folder| fs::read(sidecar.path(folder).join("ca.crt")).unwrap());
    fs::write(sidecar.path("both.crt"), both.concat()).unwrap();
    sidecar.config().replace("certs/ca.crt", "both.crt")
}

#[test]
fn a_renewal_from_an_unknown_authority_does_not_keep_a_link() {
    let mut sidecars = planned();
    expire_in(&sidecars[0], 8);
    is_heard(&mut sidecars);
    let [a, b] = &sidecars;
    a.write_config(&trusting_both(a).replace("certs/node-1", "other/node-1"));
    eventually("it is refused", || b.log().contains("refused a renewed certificate"));
    eventually("the link ends", || b.links_up() == 0);
}

#[test]
fn denying_an_authoritys_key_shuts_out_all_that_it_signed() {
    let [mut a, mut b] = planned();
    let config = trusting_both(&b);
    b.write_config(&config);
    a.write_config(&a.config().replace("certs/node-1", "other/node-1"));
    [&mut a, &mut b].into_iter().for_each(|sidecar| sidecar.start_with(Command::new(binary())));
    eventually("they are linked", || b.links_up() == 2);
    let key = fingerprint_of(&b.path("other/ca.crt"));
    b.write_config(&format!("{config}\n[deny]\nkeys = [\"{key}\"]"));
    eventually("it is refused", || {
        b.metric("closedts_peers_refused_total", &["certificate"]) >= Some(1.0)
    });
    assert_eq!(b.links_up(), 0);
}

#[test]
fn new_keys_are_p256_and_link_with_p384_ones() {
    let mut sidecars = planned();
    let key = fs::read_to_string(sidecars[1].path("certs/node-2.key")).unwrap();
    assert_eq!(KeyPair::from_pem(&key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    reissue(&sidecars[0], KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap(), |_| {});
    is_heard(&mut sidecars);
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
        [("closedts/2", false, "certificate"), ("closedts/1", true, "version")]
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
