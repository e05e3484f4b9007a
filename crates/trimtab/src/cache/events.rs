//! A subscription to an informer's changes.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{self, Poll, ready},
};

use futures::{Stream, StreamExt, task::AtomicWaker};
use parking_lot::Mutex;

use super::{
    Entry, Handle,
    mailbox::{Mailbox, Pending},
};
use crate::Cached;

/// A change to an informer's objects. When it is received, the cache shows it or something newer.
#[derive(derive_more::Debug)]
#[non_exhaustive]
pub enum Event<T> {
    /// The object is new to this subscriber.
    #[debug("Added({_0:?})")]
    Added(Cached<T>),
    /// The object changed, once or more. Its uid is the same.
    #[debug("Updated({old:?} to {})", new.resource_version())]
    Updated {
        /// The version that this subscriber last saw.
        old: Cached<T>,
        /// The version that replaces it.
        new: Cached<T>,
    },
    /// The object was deleted or no longer matches the selectors. This is its last known state.
    #[debug("Deleted({_0:?})")]
    Deleted(Cached<T>),
    /// The object's namespace is no longer watched. The object may well still exist.
    #[debug("LeftScope({_0:?})")]
    LeftScope(Cached<T>),
}

impl<T> Event<T> {
    /// The newest version that the event holds.
    pub fn object(&self) -> &Cached<T> {
        match self {
            Self::Added(object)
            | Self::Updated { new: object, .. }
            | Self::Deleted(object)
            | Self::LeftScope(object) => object,
        }
    }
}

#[derive(Default)]
pub(super) struct Subscriber {
    pub(super) mailbox: Mutex<Mailbox>,
    pub(super) posted: AtomicWaker,
}

type Filter<T> = Box<dyn Fn(&Cached<T>) -> bool + Send + Sync>;

/// Each current object as [`Event::Added`], then every change, with no gap, also across a relist.
///
/// Pending changes to one object are merged, so a slow receiver blocks nothing and still converges on the cache.
/// It is also a [`Stream`].
pub struct Events<T> {
    handle: Handle,
    subscriber: Arc<Subscriber>,
    filter: Option<Filter<T>>,
    ready: VecDeque<Event<T>>,
    initial: bool,
}

impl<T> Events<T> {
    pub(crate) fn new(handle: Handle) -> Self {
        let subscriber = handle.cache().subscribe();
        Self { handle, subscriber, filter: None, ready: VecDeque::new(), initial: false }
    }

    /// Reports only objects that pass `filter`. An object that starts or stops passing is added or deleted.
    #[must_use]
    pub fn only(mut self, filter: impl Fn(&Cached<T>) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Some(Box::new(filter));
        self
    }

    /// The next event, or `None` once the informer has been stopped. Cancel-safe.
    pub async fn recv(&mut self) -> Option<Event<T>> {
        self.next().await
    }

    /// The next event if one is waiting. After `None`, the receiver has seen all that the cache shows.
    pub fn try_recv(&mut self) -> Option<Event<T>> {
        while self.ready.is_empty() {
            let pending = self.subscriber.mailbox.lock().take()?;
            self.initial = pending.initial;
            expand(
                pending,
                |object| self.filter.as_ref().is_none_or(|passes| passes(object)),
                &mut self.ready,
            );
        }
        self.ready.pop_front()
    }

    pub(crate) fn was_initial(&self) -> bool {
        self.initial
    }
}

impl<T> Stream for Events<T> {
    type Item = Event<T>;

    fn poll_next(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Event<T>>> {
        // A full mailbox is always ready, and must not starve the other tasks of this thread.
        let (budget, events) = (ready!(tokio::task::coop::poll_proceed(task)), self.get_mut());
        let next = events.try_recv().or_else(|| {
            // Registered before the second look, so that no wake-up is lost.
            events.subscriber.posted.register(task.waker());
            events.try_recv()
        });
        if next.is_none() && !events.handle.cache().is_stopped() {
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(next)
    }
}

impl<T> Drop for Events<T> {
    fn drop(&mut self) {
        self.handle.cache().unsubscribe(&self.subscriber);
    }
}

/// The events that take a subscriber from what it knew of a key to what is true now.
pub(super) fn expand<T>(pending: Pending, passes: impl Fn(&Cached<T>) -> bool, out: &mut VecDeque<Event<T>>) {
    let shown = |entry: Option<Arc<Entry>>| entry.map(Cached::new).filter(&passes);
    let unseen = pending.known.is_none();
    let mut known = shown(pending.known);
    if let Some(last) = pending.gone.map(Cached::new) {
        if unseen && passes(&last) {
            out.push_back(Event::Added(last.clone()));
            known = Some(last.clone());
        }
        if known.take().is_some() {
            out.push_back(if pending.left_scope { Event::LeftScope(last) } else { Event::Deleted(last) });
        }
    }
    match (known, pending.current.map(Cached::new).map(|new| (passes(&new), new))) {
        (Some(old), Some((true, new))) => out.push_back(Event::Updated { old, new }),
        (None, Some((true, new))) => out.push_back(Event::Added(new)),
        (Some(_), Some((false, new))) => out.push_back(Event::Deleted(new)),
        (None, Some((false, _))) | (_, None) => {}
    }
}
