//! The cache: objects kept as packed wire bytes, and the informers that read them.
//!
//! Watch tasks write to a [`Cache`], which guards a pure [`store`], the [`health`] of each watch and
//! the [`barrier`]s of our own writes, and posts every change to each subscriber's [`mailbox`].
//! An [`Informer`] is a typed [`Handle`] on a cache, and the [`Registry`] shares them.

mod barrier;
mod currency;
mod entry;
mod events;
mod handle;
mod health;
mod ids;
mod index;
mod informer;
mod listing;
mod mailbox;
mod registry;
mod scope;
mod shared;
mod store;

pub(crate) use self::{
    barrier::{Wait, Written, version_number},
    entry::{Entry, ManagedFields, Origin},
    handle::{Handle, Needs, Standing},
    registry::Registry,
    scope::{Part, Reach},
    shared::{Ask, Asks, Cache, Prepared},
    store::Slot,
};
pub use self::{
    entry::Cached,
    events::{Event, Events},
    health::{InformerStatus, Pretend},
    index::Index,
    informer::Informer,
    listing::Listing,
    scope::Scope,
};
