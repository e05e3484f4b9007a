//! The cache: objects kept as packed wire bytes.
//!
//! Watch tasks write to a [`Cache`], which guards a pure [`store`], the [`health`] of each watch and
//! the [`barrier`]s of our own writes, and posts every change to each subscriber's [`mailbox`].
//! Readers hold a [`Handle`].

mod barrier;
mod entry;
mod events;
mod freshness;
mod handle;
mod health;
mod ids;
mod index;
mod key_set;
mod listing;
mod mailbox;
mod query;
mod scope;
mod shared;
mod store;

pub(crate) use self::{
    barrier::{Wait, version_number},
    entry::{Entry, ManagedFields, MetadataView, Origin},
    handle::{Handle, ReadOptions, Readiness, Running, Span},
    query::Query,
    scope::{Partition, WatchScope, parts_of},
    shared::{Cache, Command, Commands, Prepared},
    store::{Slot, Store},
};
pub use self::{
    entry::Cached,
    events::{Event, Events},
    health::{InformerStatus, Pretend},
    index::Index,
    listing::Listing,
    scope::Scope,
};
