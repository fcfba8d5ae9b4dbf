use std::{mem::ManuallyDrop, task::Waker};

/// Tasks to wake, which happens when this is dropped.
///
/// A waker is its caller's code: it may poll or drop its task on the spot, and that takes the locks
/// of whatever the task waited for. So keep this until every lock has been released.
#[derive(Default)]
#[allow(clippy::box_collection, reason = "it is nearly always empty, and on the write path")]
pub struct Woken(
    /// `drop` empties it, and the compiler's own drop would be a call even when it is empty.
    ManuallyDrop<Option<Box<Vec<Waker>>>>,
);

impl Woken {
    /// Takes on another's tasks.
    #[inline(always)]
    pub fn append(&mut self, mut other: Self) {
        if let Some(wakers) = other.0.take() {
            self.extend(*wakers);
        }
    }

    #[cold]
    fn wake(&mut self) {
        self.0.take().into_iter().flat_map(|wakers| *wakers).for_each(Waker::wake);
    }
}

impl Extend<Waker> for Woken {
    fn extend<I: IntoIterator<Item = Waker>>(&mut self, wakers: I) {
        wakers.into_iter().for_each(|waker| self.0.get_or_insert_default().push(waker));
    }
}

impl Drop for Woken {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.wake();
        }
    }
}
