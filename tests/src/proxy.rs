//! Loopback proxies that cut, delay and thin out traffic, so that no test needs root.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket, tcp},
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until},
};

use crate::{
    cluster::{Sidecar, own_host},
    store::{RUNTIME, block_on},
};

/// How long datagrams may queue for a slow path before they are dropped.
const BUFFER: Duration = Duration::from_millis(200);

/// What happens to traffic in one direction. TCP feels only `cut` and `delay`.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    pub cut: bool,
    pub delay: Duration,
    /// Up to this much is added to the delay, which reorders datagrams.
    pub jitter: Duration,
    pub loss: f64,
    pub bytes_per_second: Option<u32>,
}

pub type Path = watch::Sender<Conditions>;

/// Stops when dropped.
pub struct Proxy {
    pub address: SocketAddr,
    task: AbortHandle,
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A path from each node to each other, by position.
pub struct Mesh {
    pub paths: Vec<Vec<Path>>,
    _proxies: Vec<Proxy>,
}

impl Mesh {
    /// Makes the sidecars, which have not been started, dial each other through proxies.
    pub fn between(sidecars: &mut [Sidecar]) -> Self {
        let targets: Vec<_> = sidecars.iter().map(|sidecar| sidecar.listen).collect();
        let (mesh, routes) = Self::new(&targets, Proxy::udp);
        for (sidecar, routes) in sidecars.iter_mut().zip(routes) {
            sidecar.peers = (1..).zip(routes.iter().map(SocketAddr::to_string)).collect();
        }
        mesh
    }

    /// Also returns, for each node, the address at which it reaches each node. Its own is direct.
    pub fn new(
        targets: &[SocketAddr],
        proxy: fn(SocketAddr, &Path, &Path) -> Proxy,
    ) -> (Self, Vec<Vec<SocketAddr>>) {
        let paths: Vec<Vec<_>> =
            targets.iter().map(|_| targets.iter().map(|_| Path::default()).collect()).collect();
        let (mut proxies, mut routes) = (Vec::new(), vec![targets.to_vec(); targets.len()]);
        for (from, routes) in routes.iter_mut().enumerate() {
            for (to, route) in routes.iter_mut().enumerate().filter(|(to, _)| *to != from) {
                let proxy = proxy(*route, &paths[from][to], &paths[to][from]);
                *route = proxy.address;
                proxies.push(proxy);
            }
        }
        (Self { paths, _proxies: proxies }, routes)
    }

    /// Sets the conditions of each path from a position to a position.
    pub fn set(&self, conditions: impl Fn(usize, usize) -> Conditions) {
        for (from, paths) in self.paths.iter().enumerate() {
            paths
                .iter()
                .enumerate()
                .for_each(|(to, path)| _ = path.send_replace(conditions(from, to)));
        }
    }

    pub fn heal(&self) {
        self.set(|_, _| Conditions::default());
    }
}

impl Proxy {
    /// Serves one client at a time: whoever sent last.
    pub fn udp(target: SocketAddr, there: &Path, back: &Path) -> Self {
        let bind = || Arc::new(block_on(UdpSocket::bind((own_host(), 0))).unwrap());
        let (front, rear) = (bind(), bind());
        let (mut there, mut back) = (Direction::new(there, &rear), Direction::new(back, &front));
        let address = front.local_addr().unwrap();
        let task = RUNTIME.spawn(async move {
            let (mut client, mut request, mut reply) = (None, [0; 2048], [0; 2048]);
            loop {
                tokio::select! {
                    Ok((length, from)) = front.recv_from(&mut request) => {
                        client = Some(from);
                        there.carry(&request[..length], target).await;
                    }
                    Ok(length) = rear.recv(&mut reply), if client.is_some() => {
                        back.carry(&reply[..length], client.unwrap()).await;
                    }
                }
            }
        });
        Self { address, task: task.abort_handle() }
    }

    /// Cutting the path towards the target closes the connections.
    pub fn tcp(target: SocketAddr, there: &Path, back: &Path) -> Self {
        let listener = block_on(TcpListener::bind((own_host(), 0))).unwrap();
        let (address, there, back) = (listener.local_addr().unwrap(), there.clone(), back.clone());
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, target, there.clone(), back.clone()));
            }
        });
        Self { address, task: task.abort_handle() }
    }
}

struct Direction {
    path: Path,
    socket: Arc<UdpSocket>,
    free_at: Instant,
}

impl Direction {
    fn new(path: &Path, socket: &Arc<UdpSocket>) -> Self {
        Self { path: path.clone(), socket: socket.clone(), free_at: Instant::now() }
    }

    async fn carry(&mut self, datagram: &[u8], to: SocketAddr) {
        let (Conditions { cut, delay, jitter, loss, bytes_per_second }, now) =
            (*self.path.borrow(), Instant::now());
        if cut || rand::random_bool(loss) || self.free_at > now + BUFFER {
            return;
        }
        let sending = bytes_per_second
            .map_or(Duration::ZERO, |rate| Duration::from_secs(datagram.len() as u64) / rate);
        self.free_at = self.free_at.max(now) + sending;
        let arrival = self.free_at + delay + jitter.mul_f64(rand::random());
        if arrival == now {
            _ = self.socket.send_to(datagram, to).await;
        } else {
            let (socket, datagram) = (self.socket.clone(), datagram.to_vec());
            tokio::spawn(async move {
                sleep_until(arrival).await;
                socket.send_to(&datagram, to).await
            });
        }
    }
}

async fn relay(client: TcpStream, target: SocketAddr, there: Path, back: Path) -> io::Result<()> {
    let server = TcpStream::connect(target).await?;
    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let mut conditions = there.subscribe();
    tokio::select! {
        biased;
        _ = conditions.wait_for(|conditions| conditions.cut) => Ok(()),
        ended = pump(from_client, to_server, &there) => ended,
        ended = pump(from_server, to_client, &back) => ended,
    }
}

async fn pump(
    mut from: tcp::OwnedReadHalf,
    mut to: tcp::OwnedWriteHalf,
    path: &Path,
) -> io::Result<()> {
    let (queue, mut queued) = mpsc::channel(1024);
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let arrival = Instant::now() + path.borrow().delay;
            _ = queue.send((arrival, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let write = async move {
        while let Some((arrival, bytes)) = queued.recv().await {
            if arrival > Instant::now() {
                sleep_until(arrival).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
