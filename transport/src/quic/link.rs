use std::{
    convert::Infallible,
    io,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use closedts_wire::{
    Delta, NodeId, Timestamp,
    clock::{Heartbeat, RoundTrip},
    codec::{Decoder, Encoder, Message},
    feed::Change,
    limits,
};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use tokio::{
    sync::Notify,
    time::{Interval, MissedTickBehavior},
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::{LinkError, LinkHealth};
use crate::{bulk, clock::SharedClock};

const HEARTBEAT: Duration = Duration::from_millis(200);
/// Three round trips are added, to leave a distant peer time to repair a loss.
const SILENCE_DEADLINE: Duration = Duration::from_millis(1200);
const LENGTH_PREFIX_BYTES: usize = 4;

/// An authenticated stream between two nodes.
pub struct PeerLink {
    pub(super) connection: Connection,
    reader: Reader,
    writer: Writer,
    clocks: Clocks,
}

/// One link's heartbeats, which its reader and its writer share.
struct Clocks {
    node: SharedClock,
    round_trip: Mutex<RoundTrip>,
    /// The peer has no reading until one of its probes is answered.
    first_probe: Notify,
}

impl PeerLink {
    pub(super) fn new(
        (send, receive): (SendStream, RecvStream),
        connection: Connection,
        clock: SharedClock,
    ) -> Self {
        let frames =
            LengthDelimitedCodec::builder().max_frame_length(limits::FRAME_BYTES).new_read(receive);
        Self {
            connection,
            reader: Reader { frames, decoder: Decoder::default() },
            writer: Writer {
                stream: send,
                encoder: Encoder::default(),
                frame: limits::FRAME_ENTRIES,
            },
            clocks: Clocks {
                node: clock,
                round_trip: Mutex::default(),
                first_probe: Notify::new(),
            },
        }
    }

    pub(super) fn with_frames_of(mut self, entries: usize) -> Self {
        self.writer.frame = entries;
        self
    }

    /// Sends `outgoing`, hands each delta that arrives to `incoming`, and exchanges heartbeats with `peer`,
    /// until the link fails or `stop` gives a reason to end it. Returns why it ended.
    ///
    /// `outgoing` is polled only when the link can take more.
    pub async fn run(
        mut self,
        peer: NodeId,
        outgoing: impl Stream<Item = Arc<Change>>,
        incoming: impl FnMut(Delta) -> Result<(), LinkError>,
        stop: impl Future<Output = LinkError>,
        health: &Mutex<LinkHealth>,
    ) -> LinkError {
        health.lock().connect(self.connection.rtt());
        let error = tokio::select! {
            biased;
            reason = stop => reason,
            silent = watch(&self.connection, health) => silent,
            Err(error) = self.writer.run(outgoing, &self.clocks, health) => error,
            Err(error) = self.reader.run(incoming, |beat| self.clocks.hear(peer, beat), health) => error,
        };
        self.close(error)
    }

    /// Takes one reading of the peer's clock, and nothing else from it. `is_credible` is asked about
    /// the time that the peer gives.
    pub(super) async fn ask_the_time(
        &mut self,
        peer: NodeId,
        is_credible: impl FnOnce(Timestamp) -> bool,
    ) -> Result<(), LinkError> {
        self.send(self.clocks.heartbeat()).await?;
        loop {
            let Message::Heartbeat(beat) = self.receive().await? else {
                return Err(LinkError::OutOfPlace);
            };
            if beat.probe.echo != Timestamp::NONE {
                if is_credible(beat.clock.earliest) {
                    self.clocks.hear(peer, beat);
                }
                return Ok(());
            }
        }
    }

    pub(super) async fn send(&mut self, message: Message) -> Result<usize, LinkError> {
        self.writer.write(&message.encode()).await
    }

    pub(super) async fn receive(&mut self) -> Result<Message, LinkError> {
        self.reader.read().await?.0.ok_or(LinkError::OutOfPlace)
    }

    /// Tells the other end why the link ends. If it spoke first, returns its reason instead.
    pub(super) fn close(&self, error: LinkError) -> LinkError {
        match self.connection.close_reason() {
            None | Some(ConnectionError::LocallyClosed) => {
                self.connection.close(1u32.into(), error.to_string().as_bytes());
                error
            }
            Some(reason) => reason.into(),
        }
    }
}

impl Clocks {
    fn heartbeat(&self) -> Message {
        Message::Heartbeat(self.node.now().heartbeat(&self.round_trip.lock()))
    }

    fn hear(&self, peer: NodeId, beat: Heartbeat) {
        self.node.now().handle_heartbeat(peer, &mut self.round_trip.lock(), beat);
        if beat.probe.echo == Timestamp::NONE && beat.probe.sent != Timestamp::NONE {
            self.first_probe.notify_one();
        }
    }
}

struct Writer {
    stream: SendStream,
    encoder: Encoder,
    /// Entries in one frame.
    frame: usize,
}

impl Writer {
    async fn run(
        &mut self,
        deltas: impl Stream<Item = Arc<Change>>,
        clocks: &Clocks,
        health: &Mutex<LinkHealth>,
    ) -> Result<Infallible, LinkError> {
        let mut deltas = pin!(deltas);
        let mut heartbeats = heartbeats();
        loop {
            let (bytes, entries) = tokio::select! {
                biased;
                _ = heartbeats.tick() => (self.write(&clocks.heartbeat().encode()).await?, 0),
                () = clocks.first_probe.notified() => {
                    (self.write(&clocks.heartbeat().encode()).await?, 0)
                }
                Some(change) = deltas.next() => {
                    let entries = change.update().delta.entries();
                    (self.write(bulk::work(entries, || change.frames(self.frame))).await?, entries)
                }
            };
            let mut health = health.lock();
            health.bytes_sent += bytes as u64;
            health.entries_sent += entries as u64;
        }
    }

    /// Not cancel-safe: a link whose write is cancelled must be closed.
    async fn write(&mut self, bodies: &[Bytes]) -> Result<usize, LinkError> {
        let mut written = 0;
        for body in bodies {
            let mut frame = [self.encoder.header(body), body.clone()];
            written += frame[0].len() + frame[1].len();
            self.stream.write_all_chunks(&mut frame).await.map_err(io::Error::from)?;
        }
        Ok(written)
    }
}

struct Reader {
    frames: FramedRead<RecvStream, LengthDelimitedCodec>,
    decoder: Decoder,
}

impl Reader {
    async fn run(
        &mut self,
        mut incoming: impl FnMut(Delta) -> Result<(), LinkError>,
        hear: impl Fn(Heartbeat),
        health: &Mutex<LinkHealth>,
    ) -> Result<Infallible, LinkError> {
        loop {
            let (message, bytes) = self.read().await?;
            {
                let mut health = health.lock();
                health.bytes_received += bytes as u64;
                health.last_heard = Some(Instant::now());
            }
            match message {
                Some(Message::Heartbeat(beat)) => hear(beat),
                Some(Message::Delta(delta)) => {
                    let large = delta.entries() > limits::FRAME_ENTRIES / 16;
                    incoming(delta)?;
                    // Reads from quinn never yield by themselves while data is buffered.
                    if large {
                        tokio::task::yield_now().await;
                    }
                }
                Some(Message::Hello { .. }) => return Err(LinkError::OutOfPlace),
                None => {}
            }
        }
    }

    async fn read(&mut self) -> Result<(Option<Message>, usize), LinkError> {
        let frame = self.frames.next().await.ok_or(LinkError::Ended)??;
        let bytes = LENGTH_PREFIX_BYTES + frame.len();
        Ok((self.decoder.decode(frame.freeze())?, bytes))
    }
}

/// Ends when the peer falls silent. Any stream data counts as a sign of life, even part of a frame
/// or data behind a lost packet. Silence is counted in beats, so this process's own pauses are not.
async fn watch(connection: &Connection, health: &Mutex<LinkHealth>) -> LinkError {
    let mut beats = heartbeats();
    let (mut received, mut silence) = (0, Duration::ZERO);
    loop {
        beats.tick().await;
        let stats = connection.stats();
        health.lock().round_trip = Some(stats.path.rtt);
        silence =
            if stats.frame_rx.stream == received { silence + HEARTBEAT } else { Duration::ZERO };
        received = stats.frame_rx.stream;
        if silence >= SILENCE_DEADLINE + 3 * stats.path.min_rtt {
            return LinkError::Silent;
        }
    }
}

fn heartbeats() -> Interval {
    let mut interval = tokio::time::interval(HEARTBEAT);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
