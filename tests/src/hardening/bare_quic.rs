//! What QUIC alone costs on this machine, to hold a ticking peer against: quinn with one connection a
//! peer, both ends sending 40 bytes each interval, and nothing else.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use closedts_wire::NodeId;
use quinn::{
    AckFrequencyConfig, ClientConfig, Endpoint, RecvStream, ServerConfig, TransportConfig,
};
use rustix::time::{ClockId, clock_gettime};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::time::{interval, interval_at, sleep};

use crate::{
    cluster::{own_host, planned},
    crowd::{INTERVAL, first_tick},
};

const TICK: [u8; 40] = [1; 40];

/// The percent of a core for each peer, on the one thread that they all talk to.
pub fn share_for_each(peers: usize, scatter: Duration, settle: Duration, watch: Duration) -> f64 {
    let [plan] = planned();
    let certificate = |name: &str| CertificateDer::from_pem_file(plan.path(name)).unwrap();
    let key = PrivateKeyDer::from_pem_file(plan.path("certs/node-1.key")).unwrap();
    let mut server =
        ServerConfig::with_single_cert(vec![certificate("certs/node-1.crt")], key).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("certs/ca.crt")).unwrap();
    let mut client = ClientConfig::with_root_certificates(Arc::new(roots)).unwrap();
    server.transport_config(fewest_acknowledgements());
    client.transport_config(fewest_acknowledgements());

    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (address, (stop, stopped)) = (plan.listen, tokio::sync::oneshot::channel::<()>());
    let crowd = thread::spawn(move || {
        runtime().block_on(async {
            for peer in 0..peers as u64 {
                let endpoint = Endpoint::client((own_host(), 0).into()).unwrap();
                let connection = endpoint
                    .connect_with(client.clone(), address, "node-1")
                    .unwrap()
                    .await
                    .unwrap();
                let (mut send, receive) = connection.open_bi().await.unwrap();
                send.write_all(&TICK).await.unwrap();
                let first = first_tick(NodeId(peer), scatter);
                tokio::spawn(drain(receive));
                tokio::spawn(async move {
                    let mut ticks = interval_at(first, INTERVAL);
                    while send.write_all(&TICK).await.is_ok() {
                        ticks.tick().await;
                    }
                });
            }
            _ = stopped.await;
        });
    });
    let share = runtime().block_on(async {
        let (endpoint, mut streams) = (Endpoint::server(server, address).unwrap(), Vec::new());
        for _ in 0..peers {
            let connection = endpoint.accept().await.unwrap().await.unwrap();
            let (send, receive) = connection.accept_bi().await.unwrap();
            streams.push(send);
            tokio::spawn(drain(receive));
        }
        tokio::spawn(async move {
            let mut ticks = interval(INTERVAL);
            loop {
                ticks.tick().await;
                for send in &mut streams {
                    _ = send.write_all(&TICK).await;
                }
            }
        });
        sleep(settle).await;
        let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let (start, before) = (Instant::now(), cpu());
        sleep(watch).await;
        100.0 * (cpu() - before).div_duration_f64(start.elapsed())
    });
    drop(stop);
    crowd.join().unwrap();
    share / peers as f64
}

fn fewest_acknowledgements() -> Arc<TransportConfig> {
    let (mut transport, mut acks) = (TransportConfig::default(), AckFrequencyConfig::default());
    acks.ack_eliciting_threshold(3u32.into()).max_ack_delay(Some(2 * INTERVAL));
    transport.ack_frequency_config(Some(acks));
    Arc::new(transport)
}

async fn drain(mut stream: RecvStream) {
    while let Ok(Some(_)) = stream.read(&mut [0; 512]).await {}
}
