//! Decodes a large message off the threads that tick, and refuses one that is made of tiny entries,
//! which would take the most memory for its size.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use tokio::runtime::{Handle, RuntimeFlavor};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder},
};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::limits;

/// A larger message takes over a millisecond to decode.
const LARGE_BYTES: usize = 256 << 10;
/// An entry this short holds at most one number, below 16,384.
const TINY_BYTES: usize = 3;
/// Any entry of a request is shorter, so this is a packed list of numbers.
const LIST_BYTES: usize = 16 << 10;

/// prost's codec, with a look at each large message first.
pub struct CheckedCodec<T, U>(ProstCodec<T, U>);

/// The decoding half of [`CheckedCodec`].
pub struct CheckedDecoder<U>(PhantomData<U>);

impl<T, U> Default for CheckedCodec<T, U> {
    fn default() -> Self {
        Self(ProstCodec::default())
    }
}

impl<T: Message + Send + 'static, U: Message + Default + Send + 'static> Codec
    for CheckedCodec<T, U>
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = CheckedDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        self.0.encoder()
    }

    fn decoder(&mut self) -> Self::Decoder {
        CheckedDecoder(PhantomData)
    }
}

impl<U: Message + Default> Decoder for CheckedDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        let malformed = |error: DecodeError| Status::internal(error.to_string());
        if buffer.remaining() <= LARGE_BYTES {
            return U::decode(buffer).map(Some).map_err(malformed);
        }
        let message: Bytes = buffer.copy_to_bytes(buffer.remaining());
        aside(|| match has_too_many_tiny_entries(&message).map_err(malformed)? {
            true => Err(Status::invalid_argument(format!(
                "a message has at most {} entries that are empty or nearly so",
                limits::TINY_ENTRIES
            ))),
            false => U::decode(message).map(Some).map_err(malformed),
        })
    }
}

/// Does long work after giving the thread's other tasks away, where the runtime has others to take
/// them. One piece runs at a time, or a burst of large messages would take every core.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(|| {
            let _turn = TURN.lock();
            work()
        }),
        _ => work(),
    }
}

/// Such an entry decodes to as many as 64 bytes. It can name few ranges, so an honest message has few.
fn has_too_many_tiny_entries(mut message: &[u8]) -> Result<bool, DecodeError> {
    let mut tiny = 0;
    while !message.is_empty() && tiny <= limits::TINY_ENTRIES {
        let (tag, wire_type) = decode_key(&mut message)?;
        let mut field = message;
        skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
        tiny += match wire_type {
            WireType::LengthDelimited => match decode_varint(&mut field)? as usize {
                ..=TINY_BYTES => 1,
                length @ LIST_BYTES.. => one_byte_numbers(&field[..length]),
                _ => 0,
            },
            _ => usize::from(field.len() - message.len() == 1),
        };
    }
    Ok(tiny > limits::TINY_ENTRIES)
}

fn one_byte_numbers(list: &[u8]) -> usize {
    let ends_a_number = |byte: u8| byte < 0x80;
    let alone = list.windows(2).filter(|pair| pair.iter().all(|&byte| ends_a_number(byte)));
    alone.take(limits::TINY_ENTRIES + 1).count()
}
