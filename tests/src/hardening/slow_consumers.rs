//! A peer or a store that does not take what it is sent.

use std::{sync::Arc, thread::sleep, time::Duration};

use closedts_transport::quic::PROTOCOL;
use closedts_wire::{
    NodeId, api,
    codec::{Encoder, Message},
};
use quinn::crypto::rustls::QuicServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::rig::{Rig, resident_mib};
use crate::{
    cluster::{Sidecar, Signal, cluster},
    promise::{close, lead},
    store::{RUNTIME, block_on},
};

const SETTLE: Duration = Duration::from_secs(20);
const WATCH: Duration = Duration::from_secs(30);

pub fn peers() {
    type Fault = fn(&mut Sidecar);
    let faults: [(&str, Fault); 4] = [
        ("healthy", |_| {}),
        ("dead", |peer| peer.process = None),
        ("paused", |peer| peer.signal(Signal::STOP)),
        ("never reading", never_read),
    ];
    for (state, fault) in faults {
        Rig::start(3).under_churn(100_000, 20_000, |rig| {
            fault(&mut rig.sidecars[2]);
            sleep(SETTLE);
            let before = resident_mib(&rig.sidecars[0]);
            let ([p99, _], after) = (rig.staleness(1, WATCH), resident_mib(&rig.sidecars[0]));
            println!("with one peer {state}, another trails by p99 {p99:.1?}, and the sender goes from {before:.1} to {after:.1} MiB");
            assert!(p99 < Duration::from_millis(100) && after < before * 1.1);
            let is_linked = rig.sidecars[0].metric("closedts_peer_connected", &["peer=\"3\"", "send"]) == Some(1.0);
            assert_eq!(is_linked, matches!(state, "healthy" | "never reading"));
        });
    }
}

/// Takes the sidecar's place. It answers and sends heartbeats, so the link stays up.
fn never_read(peer: &mut Sidecar) {
    peer.process = None;
    let chain = vec![CertificateDer::from_pem_file(peer.path("certs/node-3.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(peer.path("certs/node-3.key")).unwrap();
    #[allow(deprecated, reason = "ring is the only provider here")]
    let mut tls =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
    tls.alpn_protocols = vec![PROTOCOL.into()];
    let config =
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).unwrap()));
    let endpoint = block_on(async { quinn::Endpoint::server(config, peer.listen) }).unwrap();
    RUNTIME.spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            tokio::spawn(async move {
                let (mut stream, _unread) = incoming.await.ok()?.accept_bi().await.ok()?;
                let (mut encoder, mut message) = (
                    Encoder::default(),
                    Message::Hello { cluster: "default".into(), node: NodeId(3) },
                );
                loop {
                    let body =
                        std::mem::replace(&mut message, Message::Heartbeat(Default::default()))
                            .encode()
                            .remove(0);
                    if stream.write_all_chunks(&mut [encoder.header(&body), body]).await.is_err() {
                        return Some(());
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            });
        }
    });
}

/// It reads no tick, no acknowledgement and no update, and keeps sending.
pub fn store() {
    const RANGES: u64 = 100_000;
    let [a, b] = cluster();
    let (publish, report) = (a.store().publish(), a.store().report([]));
    let _follow = block_on(a.store().receiver().follow(api::FollowRequest::default())).unwrap();
    let _other = b.store().report([(0, u64::MAX)]);
    publish.send(lead((0..RANGES).map(|range| (range, 0))));
    let mut round = 0;
    let mut churn =
        |rounds| {
            for _ in 0..rounds {
                round += 1;
                publish.send((0..20).fold(close(round), |draft, n| {
                    draft.inactive((20 * round + n) % RANGES, round)
                }));
                (0..5).for_each(|_| report.request(api::ReplicaReport::default()));
            }
            b.store().reaches(0, round);
            resident_mib(&a)
        };
    let (before, after) = (churn(100_000), churn(200_000));
    println!(
        "with a store that reads nothing, 200,000 more Promises take its sidecar from {before:.1} to {after:.1} MiB"
    );
    assert!(after < before * 1.1);
}
