use std::{mem, ops::Deref, slice};

/// A list that nearly always has at most one item, and is no larger than it needs to be for that.
#[derive(Default)]
pub(crate) enum Few<T> {
    #[default]
    None,
    One(T),
    #[allow(clippy::box_collection, reason = "a thin pointer keeps the common case small")]
    Many(Box<Vec<T>>),
}

impl<T: Copy> Few<T> {
    pub(crate) fn insert(&mut self, index: usize, item: T) {
        match self {
            Self::None => *self = Self::One(item),
            Self::One(only) => {
                let pair = if index == 0 { [item, *only] } else { [*only, item] };
                *self = Self::Many(Box::new(pair.to_vec()));
            }
            Self::Many(items) => items.insert(index, item),
        }
    }

    pub(crate) fn remove(&mut self, index: usize) -> T {
        let removed = self[index];
        *self = match mem::take(self) {
            Self::Many(items) if items.len() == 2 => Self::One(items[1 - index]),
            Self::Many(mut items) => {
                items.remove(index);
                Self::Many(items)
            }
            _ => Self::None,
        };
        removed
    }
}

impl<T> Deref for Few<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::None => &[],
            Self::One(only) => slice::from_ref(only),
            Self::Many(items) => items,
        }
    }
}
