//! The ids of the core's objects, each of its own type, and the table that assigns them.
//!
//! An id is reused once its object is removed.

use std::{
    marker::PhantomData,
    ops::{Index, IndexMut},
};

use slab::Slab;

pub trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;

    fn first() -> Self {
        Self::new(0)
    }

    /// Greater than that of any object.
    fn last() -> Self {
        Self::new(usize::MAX)
    }

    fn next(self) -> Self {
        Self::new(self.index() + 1)
    }
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl Id for $name {
            fn new(index: usize) -> Self {
                Self(index.try_into().unwrap_or(u32::MAX))
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    AppId, BucketId, ClassId, CounterId, DeviceId, FrameId, GangId, NodeId, PodId, PoolId, QueueId, ShapeId,
    TermId
);

/// The first queue that is made.
pub const ROOT: QueueId = QueueId(0);

#[derive(Clone)]
#[derive_where::derive_where(Default)]
pub struct Table<I, T>(Slab<T>, PhantomData<I>);

impl<I: Id, T> Table<I, T> {
    pub fn insert(&mut self, value: T) -> I {
        I::new(self.0.insert(value))
    }

    pub fn remove(&mut self, id: I) -> T {
        self.0.remove(id.index())
    }

    pub fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.index())
    }

    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.0.get_mut(id.index())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.0.iter().map(|(index, value)| (I::new(index), value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut T)> {
        self.0.iter_mut().map(|(index, value)| (I::new(index), value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, value)| value)
    }

    /// A copy, so that the table can change while it is read.
    pub fn ids(&self) -> Vec<I> {
        self.iter().map(|(id, _)| id).collect()
    }

    /// The least id in use that is not below `from`.
    pub fn first_from(&self, from: I) -> Option<I> {
        (from.index()..self.0.capacity()).find(|index| self.0.contains(*index)).map(I::new)
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
