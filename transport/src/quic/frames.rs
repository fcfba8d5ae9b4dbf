//! A connection's one stream, as numbered frames in each direction.

use std::io;

use bytes::Bytes;
use closedts_wire::{
    codec::{Decoder, Encoder, Message},
    limits,
};
use futures_util::StreamExt;
use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::LinkError;

const LENGTH_PREFIX_BYTES: usize = 4;

pub(super) struct Frames {
    pub(super) connection: Connection,
    pub(super) reader: Reader,
    pub(super) writer: Writer,
}

pub(super) struct Reader {
    frames: FramedRead<RecvStream, LengthDelimitedCodec>,
    decoder: Decoder,
}

pub(super) struct Writer {
    stream: SendStream,
    encoder: Encoder,
}

impl Frames {
    pub(super) fn new(
        (stream, receive): (SendStream, RecvStream),
        connection: &Connection,
    ) -> Self {
        let frames =
            LengthDelimitedCodec::builder().max_frame_length(limits::FRAME_BYTES).new_read(receive);
        Self {
            connection: connection.clone(),
            reader: Reader { frames, decoder: Decoder::default() },
            writer: Writer { stream, encoder: Encoder::default() },
        }
    }

    pub(super) async fn send(&mut self, message: Message) -> Result<usize, LinkError> {
        self.writer.write(message.encode()).await
    }

    pub(super) async fn receive(&mut self) -> Result<Message, LinkError> {
        self.reader.read().await?.0.ok_or(LinkError::OutOfPlace)
    }

    /// Tells the other end why the link ends. If it spoke first, returns its reason instead.
    pub(super) fn close(&self, error: LinkError) -> LinkError {
        match self.connection.close_reason() {
            None | Some(ConnectionError::LocallyClosed) => {
                self.connection.close(error.code(), error.to_string().as_bytes());
                error
            }
            Some(reason) => reason.into(),
        }
    }
}

impl Reader {
    /// Also returns the frame's size.
    pub(super) async fn read(&mut self) -> Result<(Option<Message>, usize), LinkError> {
        let frame = self.frames.next().await.ok_or(LinkError::Ended)??;
        let bytes = LENGTH_PREFIX_BYTES + frame.len();
        Ok((self.decoder.decode(frame.freeze())?, bytes))
    }
}

impl Writer {
    /// In one write, so that small frames share a packet. Returns their size. It is not cancel-safe:
    /// a link whose write is cancelled must be closed.
    pub(super) async fn write(
        &mut self,
        bodies: impl IntoIterator<Item = Bytes>,
    ) -> Result<usize, LinkError> {
        let frames = bodies.into_iter().flat_map(|body| [self.encoder.header(&body), body]);
        let mut chunks: Vec<_> = frames.collect();
        let bytes = chunks.iter().map(Bytes::len).sum();
        self.stream.write_all_chunks(&mut chunks).await.map_err(io::Error::from)?;
        Ok(bytes)
    }
}
