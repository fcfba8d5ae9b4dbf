//! Sends Raft messages, and drops what cannot be sent. Raft tries again.

use std::{
    net::SocketAddr,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
    time::Duration,
};

use crate::{
    client::connect,
    protocol::{Request, send},
};

const QUEUE: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(1);
const REDIAL: Duration = Duration::from_millis(50);

pub struct Transport(Vec<SyncSender<Request>>);

impl Transport {
    pub fn new(nodes: &[SocketAddr]) -> Self {
        let start = |&address| {
            let (queue, messages) = sync_channel(QUEUE);
            thread::spawn(move || forward(address, messages));
            queue
        };
        Self(nodes.iter().map(start).collect())
    }

    pub fn send(&self, node: u64, message: Request) {
        _ = self.0[node as usize - 1].try_send(message);
    }
}

fn forward(address: SocketAddr, messages: Receiver<Request>) {
    while let Ok(first) = messages.recv() {
        let mut queued = [first].into_iter().chain(&messages);
        _ = connect(address, TIMEOUT)
            .and_then(|mut stream| queued.try_for_each(|m| send(&mut stream, &m)));
        thread::sleep(REDIAL);
        messages.try_iter().for_each(drop);
    }
}
