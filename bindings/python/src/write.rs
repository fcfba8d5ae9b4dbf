//! The write path.

use closedts_bindings::Failure;
use closedts_node::{self as node, Timestamp, own};
use pyo3::prelude::*;

use crate::{
    error::{Result, used_up},
    own::Submitted,
    replicated::Command,
};

enum Open {
    Plain(node::Write<'static>),
    Own(own::OwnWrite<'static>),
}

/// For a write of either kind, whose methods have the same names.
macro_rules! either {
    ($outer:ident, |$write:ident| $act:expr) => {{
        let result;
        (result, $outer.timestamp, $outer.was_moved) =
            match $outer.open.as_mut().ok_or_else(|| used_up("write"))? {
                Open::Plain($write) => ($act, $write.timestamp(), $write.was_moved()),
                Open::Own($write) => ($act, $write.timestamp(), $write.was_moved()),
            };
        result
    }};
}

impl Write {
    pub(crate) fn new(write: node::Write<'static>) -> Self {
        let (timestamp, local_timestamp, was_moved) =
            (write.timestamp(), write.local_timestamp(), write.was_moved());
        Self { open: Some(Open::Plain(write)), timestamp, local_timestamp, was_moved }
    }

    pub(crate) fn own(write: own::OwnWrite<'static>) -> Self {
        let (timestamp, local_timestamp, was_moved) =
            (write.timestamp(), write.local_timestamp(), write.was_moved());
        Self { open: Some(Open::Own(write)), timestamp, local_timestamp, was_moved }
    }

    pub(crate) fn take(&mut self) -> Result<node::Write<'static>> {
        match self.open.take().ok_or_else(|| used_up("write"))? {
            Open::Plain(write) => Ok(write),
            Open::Own(_) => {
                Err(Failure::invalid("an OwnRange's write is submitted, and not proposed").into())
            }
        }
    }
}

/// One that is evaluating. It holds closing back until it is proposed, or its `with` block ends.
#[pyclass(module = "closedts")]
pub(crate) struct Write {
    /// Until it is ended.
    open: Option<Open>,
    timestamp: Timestamp,
    local_timestamp: Timestamp,
    was_moved: bool,
}

#[pymethods]
impl Write {
    /// The timestamp to write at. Wait for `Node.reached` before acknowledging the write.
    #[getter]
    fn timestamp(&self) -> u64 {
        self.timestamp.0
    }

    /// The leaseholder's clock. Store it with the value, for `Limits.retry`.
    #[getter]
    fn local_timestamp(&self) -> u64 {
        self.local_timestamp.0
    }

    /// Whether the timestamp is above the one that was asked for.
    #[getter]
    fn was_moved(&self) -> bool {
        self.was_moved
    }

    /// Moves the write above a version that its key already has, unless it is there.
    fn move_above(&mut self, version: u64) -> Result<()> {
        Ok(either!(self, |write| write.move_above(Timestamp(version)))?)
    }

    /// The timestamp to write at, for a store that uses an oracle's. That may move the write.
    fn oracle_timestamp(&mut self) -> Result<u64> {
        Ok(either!(self, |write| write.oracle_timestamp())?.0)
    }

    /// Gives the write up, unless it has been ended.
    fn abort(&mut self) {
        self.open = None;
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        &mut self,
        _kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _trace: &Bound<'_, PyAny>,
    ) {
        self.abort();
    }

    /// Without a keeper: takes the next LAI. Commands must reach the log in the order of their LAIs.
    #[pyo3(signature = (*, closes = true))]
    fn propose(&mut self, closes: bool) -> Result<Command> {
        let write = self.take()?;
        Ok(Command(if closes { write.propose() } else { write.propose_without_closing() }?))
    }

    /// For an `OwnRange`'s write: call it before the entry is proposed.
    fn submit(&mut self) -> Result<Submitted> {
        match self.open.take().ok_or_else(|| used_up("write"))? {
            Open::Own(write) => Ok(Submitted::new((own::Floor::of_new_keys(), write.submit()?))),
            Open::Plain(_) => {
                Err(Failure::invalid("a Range's write is proposed, and not submitted").into())
            }
        }
    }
}
