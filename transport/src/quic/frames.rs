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
/// An idle tick and a heartbeat.
const TICK_BYTES: usize = 128;
/// A larger body is shared with the other links that send it.
const COPIED_BYTES: usize = 1024;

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
}

/// Tells the other end why the link ends. If it spoke first, returns its reason instead.
pub(super) fn close(connection: &Connection, error: LinkError) -> LinkError {
    match connection.close_reason() {
        None | Some(ConnectionError::LocallyClosed) => {
            connection.close(error.code(), error.to_string().as_bytes());
            error
        }
        Some(reason) => reason.into(),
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
    /// Small frames go in one write, and so share a packet. Returns their size. It is not cancel-safe:
    /// a link whose write is cancelled must be closed.
    pub(super) async fn write(
        &mut self,
        bodies: impl IntoIterator<Item = Bytes>,
    ) -> Result<usize, LinkError> {
        let (mut small, mut written) = (Vec::with_capacity(TICK_BYTES), 0);
        for body in bodies {
            self.encoder.put_header(&body, &mut small);
            if small.len() + body.len() <= COPIED_BYTES {
                small.extend_from_slice(&body);
            } else {
                written += self.write_chunk(std::mem::take(&mut small).into()).await?;
                written += self.write_chunk(body).await?;
            }
        }
        Ok(written + self.write_chunk(small.into()).await?)
    }

    async fn write_chunk(&mut self, chunk: Bytes) -> Result<usize, LinkError> {
        let bytes = chunk.len();
        self.stream.write_chunk(chunk).await.map_err(io::Error::from)?;
        Ok(bytes)
    }
}
