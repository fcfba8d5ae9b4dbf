use closedts_wire::Timestamp;

/// A lower bound on the timestamps of the writes that are evaluating, in constant space.
///
/// A write joins the older bucket only if it would lower the bound anyway. So under a steady stream
/// of writes the older bucket drains, the two swap roles, and the bound rises.
#[derive(Default)]
pub(crate) struct Tracker {
    buckets: [Bucket; 2],
    /// The index of the bucket with the lower minimum. It is empty only if both are.
    older: bool,
}

#[derive(Clone, Copy)]
struct Bucket {
    count: usize,
    min: Timestamp,
    max: Timestamp,
}

impl Default for Bucket {
    fn default() -> Self {
        Self { count: 0, min: Timestamp::MAX, max: Timestamp::NONE }
    }
}

/// Which bucket holds a write.
#[derive(Clone, Copy)]
pub(crate) struct Tracked(bool);

impl Tracker {
    #[inline]
    pub(crate) fn track(&mut self, at: Timestamp) -> Tracked {
        let side = if at < self.bound() || self.is_empty() { self.older } else { !self.older };
        let bucket = &mut self.buckets[usize::from(side)];
        *bucket =
            Bucket { count: bucket.count + 1, min: bucket.min.min(at), max: bucket.max.max(at) };
        Tracked(side)
    }

    #[inline]
    pub(crate) fn release(&mut self, Tracked(side): Tracked) {
        let bucket = &mut self.buckets[usize::from(side)];
        bucket.count -= 1;
        if bucket.count == 0 {
            *bucket = Bucket::default();
            self.older = !side;
        }
    }

    /// No tracked write is below this. It may be too low, and it may fall.
    #[inline]
    pub(crate) fn bound(&self) -> Timestamp {
        self.buckets[usize::from(self.older)].min
    }

    /// If a tracked write may be at `at`, the end of the span that such writes lie in.
    pub(crate) fn span_around(&self, at: Timestamp) -> Option<Timestamp> {
        self.buckets
            .iter()
            .find(|bucket| (bucket.min..=bucket.max).contains(&at))
            .map(|bucket| bucket.max)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.buckets[usize::from(self.older)].count == 0
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_bound_is_never_too_high(steps: Vec<(bool, u8)>) {
            let (mut tracker, mut writes) = (Tracker::default(), Vec::new());
            for (start, number) in steps {
                if start || writes.is_empty() {
                    let at = Timestamp(number.into());
                    writes.push((at, tracker.track(at)));
                } else {
                    tracker.release(writes.swap_remove(usize::from(number) % writes.len()).1);
                }
                prop_assert!(writes.iter().all(|write| tracker.span_around(write.0).is_some()));
                match writes.iter().map(|write| write.0).min() {
                    Some(oldest) => prop_assert!(tracker.bound() <= oldest && !tracker.is_empty()),
                    None => prop_assert!(tracker.bound() == Timestamp::MAX && tracker.is_empty()),
                }
            }
        }
    }

    #[test]
    fn the_bound_rises_although_writes_always_overlap() {
        for step in [0, 1] {
            let mut tracker = Tracker::default();
            let mut previous = tracker.track(Timestamp(0));
            for n in 1..100 {
                let next = tracker.track(Timestamp(1 + n * step));
                tracker.release(std::mem::replace(&mut previous, next));
                assert_eq!(tracker.bound(), Timestamp(1 + n * step));
            }
        }
    }
}
