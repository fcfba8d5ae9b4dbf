//! Lists of ranges as columns of varints. Like values compress better side by side.

use integer_encoding::VarInt;

use super::{
    FrameError,
    pb::{Column, Rows, column::Data},
};
use crate::{Lai, Promise, RangeId, Timestamp};

const MAX_VARINT_BYTES: usize = 10;
/// Below this, compression costs more time than its few bytes are worth.
const COMPRESS_FROM_BYTES: usize = 512;
const ZSTD_LEVEL: i32 = 1;

pub(super) fn encode_ids(ids: impl ExactSizeIterator<Item = RangeId>) -> Option<Rows> {
    (ids.len() > 0).then(|| Rows {
        count: ids.len() as u32,
        id_gaps: Some(encode_column(differences(ids.map(|id| id.0)))),
        ..Rows::default()
    })
}

pub(super) fn encode_values<T: Copy>(
    entries: &[(RangeId, T)],
    number: impl Fn(T) -> u64,
) -> Option<Rows> {
    let rows = encode_ids(entries.iter().map(|entry| entry.0))?;
    let values = encode_column(entries.iter().map(|entry| number(entry.1)));
    Some(Rows { values: Some(values), ..rows })
}

pub(super) fn encode_promises(entries: &[(RangeId, Promise)]) -> Option<Rows> {
    let rows = encode_values(entries, |promise| promise.lai.0)?;
    let steps = differences(entries.iter().map(|(_, promise)| promise.closed.0)).map(zigzag);
    Some(Rows { timestamp_steps: Some(encode_column(steps)), ..rows })
}

/// The caller has checked `count`, which sizes every allocation here.
impl Rows {
    pub(super) fn ids(&self) -> Result<Vec<RangeId>, FrameError> {
        Ok(sums(self.column(&self.id_gaps)?).map(RangeId).collect())
    }

    pub(super) fn values<T>(
        &self,
        value: impl Fn(u64) -> T,
    ) -> Result<Vec<(RangeId, T)>, FrameError> {
        Ok(self.ids()?.into_iter().zip(self.column(&self.values)?.map(value)).collect())
    }

    pub(super) fn promises(&self) -> Result<Vec<(RangeId, Promise)>, FrameError> {
        let timestamps = sums(self.column(&self.timestamp_steps)?.map(unzigzag)).map(Timestamp);
        let rows = self.values(Lai)?.into_iter().zip(timestamps);
        Ok(rows.map(|((range, lai), closed)| (range, Promise { lai, closed })).collect())
    }

    fn column(&self, column: &Option<Column>) -> Result<std::vec::IntoIter<u64>, FrameError> {
        let count = self.count as usize;
        let decompressed;
        let mut varints: &[u8] = match column.as_ref().and_then(|column| column.data.as_ref()) {
            None => &[],
            Some(Data::Varints(bytes)) => bytes,
            Some(Data::ZstdVarints(bytes)) => {
                decompressed = zstd::bulk::decompress(bytes, count * MAX_VARINT_BYTES)
                    .map_err(FrameError::Decompress)?;
                &decompressed
            }
        };
        let mut values = Vec::with_capacity(count);
        for _ in 0..count {
            let (value, length) = u64::decode_var(varints).ok_or(FrameError::ColumnLength)?;
            values.push(value);
            varints = &varints[length..];
        }
        if varints.is_empty() { Ok(values.into_iter()) } else { Err(FrameError::ColumnLength) }
    }
}

fn encode_column(values: impl ExactSizeIterator<Item = u64>) -> Column {
    let mut varints = vec![0; values.len() * MAX_VARINT_BYTES];
    let length = values.fold(0, |length, value| length + value.encode_var(&mut varints[length..]));
    varints.truncate(length);
    let compressed = (varints.len() >= COMPRESS_FROM_BYTES)
        .then(|| zstd::bulk::compress(&varints, ZSTD_LEVEL).expect("the level is valid"))
        .filter(|compressed| compressed.len() < varints.len());
    let data = match compressed {
        Some(compressed) => Data::ZstdVarints(compressed.into()),
        None => Data::Varints(varints.into()),
    };
    Column { data: Some(data) }
}

fn differences(values: impl ExactSizeIterator<Item = u64>) -> impl ExactSizeIterator<Item = u64> {
    let mut last = 0;
    values.map(move |value| value.wrapping_sub(std::mem::replace(&mut last, value)))
}

fn sums(differences: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    let mut sum = 0u64;
    differences.map(move |difference| {
        sum = sum.wrapping_add(difference);
        sum
    })
}

fn zigzag(step: u64) -> u64 {
    (step << 1) ^ (step.cast_signed() >> 63).cast_unsigned()
}

fn unzigzag(code: u64) -> u64 {
    (code >> 1) ^ (code & 1).wrapping_neg()
}
