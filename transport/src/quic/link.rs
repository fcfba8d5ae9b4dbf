//! A link that is up: deltas and heartbeats in both directions, and the watch on its health.

use std::{
    convert::Infallible, ops::Range, panic::resume_unwind, pin::pin, sync::Arc, time::Duration,
};

use closedts_wire::{
    Body, Declined, Delta, NodeId, Timestamp,
    clock::{Heartbeat, RoundTrip},
    codec::{Message, Renewal},
    feed::Change,
    limits,
};
use futures_util::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use quinn::Connection;
use tokio::{
    sync::{
        mpsc::{self, error::TrySendError},
        watch,
    },
    task::{JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval_at, sleep},
};
use tracing::warn;

use super::{
    LinkError, LinkHealth,
    admission::Admission,
    frames::{Frames, Reader, Writer, close},
    slow_time::real,
};
use crate::{bulk, clock::SharedClock};

/// How long after a heartbeat the next one may ride with a tick. It varies, so that no rhythm of
/// the peer's, such as a CPU quota's, delays them all alike.
const RIDE_AFTER: Range<Duration> = Duration::from_millis(130)..Duration::from_millis(190);
/// When it goes by itself.
const HEARTBEAT: Duration = Duration::from_millis(250);
const WATCH_EVERY: Duration = Duration::from_millis(400);
/// Three round trips are added, to leave a distant peer time to repair a loss.
pub(crate) const SILENCE_DEADLINE: Duration = Duration::from_millis(1100);
/// How long a link stays that neither end wants, in case a lease comes back or a store restarts.
const LINGER: Duration = Duration::from_secs(4);

/// An authenticated stream between two nodes.
pub struct PeerLink {
    frames: Frames,
    admission: Admission,
    clock: SharedClock,
    timers_from: Instant,
    /// Entries in one frame.
    frame: usize,
}

/// What a node keeps for one peer, across its links.
#[derive(Default)]
pub struct LinkState {
    pub(crate) health: Mutex<LinkHealth>,
    /// Whether this node needs the link for its own sake.
    pub(crate) wanted: watch::Sender<bool>,
    for_peer: Mutex<ForPeer>,
    messages: Option<Box<Recipient>>,
}

/// Takes a message of the peer's, and may reply.
type Recipient = dyn Fn(Body) -> Option<Body> + Send + Sync;

/// The way for this node's store's messages.
#[derive(Default)]
struct ForPeer {
    /// To the writer of the newest link.
    say: Option<mpsc::Sender<Option<Message>>>,
    /// The last one that found no link. A node that has just restarted may be elected before it has one.
    unsent: Option<Message>,
}

/// What the reader, the writer and the watch of one link share.
struct Running {
    peer: NodeId,
    connection: Connection,
    state: Arc<LinkState>,
    clock: SharedClock,
    round_trip: Mutex<RoundTrip>,
    /// Has the writer send a heartbeat at once, and perhaps a message.
    say: mpsc::Sender<Option<Message>>,
}

impl LinkState {
    pub(crate) fn with_messages_to(
        recipient: impl Fn(Body) -> Option<Body> + Send + Sync + 'static,
    ) -> Self {
        Self { messages: Some(Box::new(recipient)), ..Self::default() }
    }

    /// Sends a message to the peer, unless too many are waiting. Returns the answers to requests that cannot go.
    pub(crate) fn send(&self, body: Body) -> Option<Body> {
        let ForPeer { say, unsent } = &mut *self.for_peer.lock();
        match (say.as_ref().map(mpsc::Sender::try_reserve), body) {
            (Some(Ok(room)), body) => room.send(Some(Message::Store(body))),
            (Some(Err(TrySendError::Full(()))), body) => return body.decline(Declined::Busy),
            (_, body @ Body::Bytes(_)) => *unsent = Some(Message::Store(body)),
            (_, body) => return body.decline(Declined::Unreachable),
        }
        None
    }

    fn connect(&self, say: &mpsc::Sender<Option<Message>>) {
        let mut for_peer = self.for_peer.lock();
        _ = for_peer.unsent.take().map(|message| say.try_send(Some(message)));
        for_peer.say = Some(say.clone());
    }
}

impl PeerLink {
    pub(super) fn new(
        frames: Frames,
        admission: Admission,
        clock: SharedClock,
        timers_from: Instant,
    ) -> Self {
        Self { frames, admission, clock, timers_from, frame: limits::FRAME_ENTRIES }
    }

    pub(crate) fn peer(&self) -> NodeId {
        self.admission.node
    }

    /// Whether this end dialled.
    pub(crate) fn is_outgoing(&self) -> bool {
        self.frames.connection.side().is_client()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.frames.connection.close_reason().is_some()
    }

    pub(crate) fn with_frames_of(self, entries: usize) -> Self {
        Self { frame: entries, ..self }
    }

    pub(crate) fn close(self, reason: LinkError) {
        close(&self.frames.connection, reason);
    }

    /// Sends `outgoing` and hands each delta that arrives to `incoming`, until the link fails or is
    /// no longer wanted, or `stop` gives a reason to end it. Returns why it ended.
    ///
    /// `outgoing` is polled only when the link can take more.
    pub async fn run(
        self,
        outgoing: impl Stream<Item = Arc<Change>> + Send + 'static,
        incoming: impl FnMut(Delta) -> Result<(), LinkError> + Send + 'static,
        stop: impl Future<Output = LinkError>,
        state: Arc<LinkState>,
    ) -> LinkError {
        let Self { frames, mut admission, clock, timers_from, frame } = self;
        let Frames { connection, reader, writer } = frames;
        state.health.lock().connect(&connection, admission.key());
        let ((say, to_say), (renewed, renewals)) =
            (mpsc::channel(limits::PEER_MESSAGES), mpsc::channel(1));
        state.connect(&say);
        let (peer, round_trip) = (admission.node, Mutex::default());
        let link = Arc::new(Running { peer, connection, state, clock, round_trip, say });
        // Tasks of their own, so that a tick wakes nothing else.
        let mut parts = JoinSet::new();
        parts.spawn(link.clone().write(writer, outgoing, frame, to_say));
        parts.spawn(link.clone().read(reader, incoming, renewed));
        let Err(error) = tokio::select! {
            biased;
            reason = stop => Err(reason),
            failed = link.watch(&mut admission, timers_from, renewals) => failed,
            Some(ended) = parts.join_next() => match ended.map_err(JoinError::try_into_panic) {
                Ok(failed) => failed,
                Err(Ok(panic)) => resume_unwind(panic),
                Err(Err(_)) => Err(LinkError::Ended),
            },
        };
        let error = close(&link.connection, error);
        // No delta of this link may be applied once the caller has ended its stream.
        parts.shutdown().await;
        error
    }
}

impl Running {
    async fn write(
        self: Arc<Self>,
        mut writer: Writer,
        deltas: impl Stream<Item = Arc<Change>>,
        frame: usize,
        mut to_say: mpsc::Receiver<Option<Message>>,
    ) -> Result<Infallible, LinkError> {
        let (mut deltas, mut alone) = (pin!(deltas), pin!(sleep(Duration::ZERO)));
        let mut ride_from = Instant::now();
        loop {
            let (mut said, mut change) = (None, None);
            tokio::select! {
                biased;
                Some(message) = to_say.recv() => said = message,
                Some(next) = deltas.next() => change = Some(next),
                () = &mut alone => {}
            }
            let is_from_store = matches!(said, Some(Message::Store(_)));
            if is_from_store {
                // However many messages wait, a tick goes with the next one.
                change = deltas.next().now_or_never().flatten();
            }
            let entries = change.as_ref().map_or(0, |change| change.update().delta.entries());
            let frames = change.as_ref().map(|change| bulk::work(entries, || change.frames(frame)));
            let now = Instant::now();
            let beat = ((change.is_none() && !is_from_store) || now >= ride_from).then(|| {
                ride_from = now + rand::random_range(RIDE_AFTER);
                alone.as_mut().reset(now + HEARTBEAT);
                Message::Heartbeat(self.clock.now().heartbeat(&self.round_trip.lock()))
            });
            let messages = beat.into_iter().chain(said).flat_map(Message::encode);
            let bodies = messages.chain(frames.unwrap_or_default().iter().cloned());
            let bytes = writer.write(bodies).await?;
            let mut health = self.state.health.lock();
            health.bytes_sent += bytes as u64;
            health.entries_sent += entries as u64;
        }
    }

    async fn read(
        self: Arc<Self>,
        mut reader: Reader,
        mut incoming: impl FnMut(Delta) -> Result<(), LinkError>,
        renewed: mpsc::Sender<Renewal>,
    ) -> Result<Infallible, LinkError> {
        loop {
            let (message, bytes) = reader.read().await?;
            self.state.health.lock().hear(bytes, std::time::Instant::now());
            match message {
                Some(Message::Heartbeat(beat)) => self.hear(beat),
                Some(Message::Delta(delta)) => {
                    let large = delta.entries() > limits::FRAME_ENTRIES / 16;
                    incoming(delta)?;
                    // Reads from quinn never yield by themselves while data is buffered.
                    if large {
                        tokio::task::yield_now().await;
                    }
                }
                Some(Message::Wanted(wanted)) => self.state.health.lock().peer_wants_it = wanted,
                Some(Message::Renewal(renewal)) => _ = renewed.send(renewal).await,
                Some(Message::Store(body)) => {
                    let reply = self.state.messages.as_ref().and_then(|recipient| recipient(body));
                    reply.and_then(|reply| self.state.send(reply));
                    // As for a large delta, so that a flood holds up no other link.
                    tokio::task::yield_now().await;
                }
                Some(Message::Hello { .. }) => return Err(LinkError::OutOfPlace),
                None => {}
            }
        }
    }

    fn hear(&self, beat: Heartbeat) {
        let transit =
            self.clock.now().handle_heartbeat(self.peer, &mut self.round_trip.lock(), beat);
        match transit {
            Some(transit) => self.state.health.lock().handle_round_trip(transit),
            // The peer has no reading until one of its probes is answered.
            None if beat.probe.sent != Timestamp::NONE => _ = self.say.try_send(None),
            None => {}
        }
    }

    /// Ends the link when the peer falls silent or is no longer admitted, or neither end wants it.
    /// Time is counted in beats, so this process's own pauses are not.
    async fn watch(
        &self,
        admission: &mut Admission,
        timers_from: Instant,
        mut renewals: mpsc::Receiver<Renewal>,
    ) -> Result<Infallible, LinkError> {
        let mut beats = interval_at(timers_from, WATCH_EVERY);
        beats.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut received, mut silent, mut unwanted) = (0, Duration::ZERO, Duration::ZERO);
        let (mut said_wanted, mut renewal) = (None, None);
        loop {
            tokio::select! {
                biased;
                admitted = admission.follow_membership() => admitted?,
                Some(theirs) = renewals.recv() => renewal = Some((theirs, false)),
                _ = beats.tick() => {
                    // Any stream data is a sign of life, even part of a frame or data behind a loss.
                    let stats = self.connection.stats();
                    let is_silent = std::mem::replace(&mut received, stats.frame_rx.stream) == received;
                    silent = if is_silent { silent + WATCH_EVERY } else { Duration::ZERO };
                    if silent >= SILENCE_DEADLINE + 3 * real(stats.path.min_rtt) {
                        return Err(LinkError::Silent);
                    }
                    let is_wanted = self.state.health.lock().peer_wants_it || *self.state.wanted.borrow();
                    unwanted = if is_wanted { Duration::ZERO } else { unwanted + WATCH_EVERY };
                    if unwanted >= LINGER {
                        return Err(LinkError::NotWanted);
                    }
                }
            }
            // A handshake goes by the wall clock, so ending the link by a later time would only make it flap.
            let time = self.clock.now().time().min(Timestamp::wall());
            // One that is refused leaves the old one in force, and may become valid in a moment.
            renewal.take_if(|(theirs, is_logged)| self.renew(admission, theirs, time, is_logged));
            admission.check_expiry(time)?;

            // A peer that does not read must not stop the watch, so what finds no room waits.
            if let Ok(room) = self.say.try_reserve()
                && let Some(ours) = admission.poll_renewal(&self.connection)
            {
                room.send(Some(Message::Renewal(ours)));
            }
            let wanted = *self.state.wanted.borrow();
            if said_wanted != Some(wanted)
                && self.say.try_send(Some(Message::Wanted(wanted))).is_ok()
            {
                said_wanted = Some(wanted);
            }
        }
    }

    fn renew(
        &self,
        admission: &mut Admission,
        theirs: &Renewal,
        time: Timestamp,
        is_logged: &mut bool,
    ) -> bool {
        let renewed = admission.handle_renewal(theirs, &self.connection, time);
        match &renewed {
            Ok(()) => self.state.health.lock().key = Some(admission.key()),
            Err(_) if std::mem::replace(is_logged, true) => {}
            Err(error) => warn!(peer = self.peer.0, %error, "refused a renewed certificate"),
        }
        renewed.is_ok()
    }
}

/// Takes one reading of the peer's clock, and nothing else from it. `is_credible` is asked about
/// the time that the peer gives.
pub(super) async fn ask_the_time(
    frames: &mut Frames,
    peer: NodeId,
    clock: &SharedClock,
    is_credible: impl FnOnce(Timestamp) -> bool,
) -> Result<(), LinkError> {
    let mut round_trip = RoundTrip::default();
    let question = clock.now().heartbeat(&round_trip);
    frames.send(Message::Heartbeat(question)).await?;
    loop {
        if let Message::Heartbeat(beat) = frames.receive().await?
            && beat.probe.echo != Timestamp::NONE
        {
            if is_credible(beat.clock.earliest) {
                clock.now().handle_heartbeat(peer, &mut round_trip, beat);
            }
            return Ok(());
        }
    }
}
