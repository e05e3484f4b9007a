//! The layer above keys: reconcilers of whole objects, and the life cycle of their finalizer.

use std::{
    any::type_name,
    pin::Pin,
    task::{self, Poll},
    time::Duration,
};

use serde::de::DeserializeOwned;

use super::{gate::Feed, ready};
use crate::{Action, Cached, Context, Failure, Informer, Key, Reconciler};

/// Reconciles one object. It is not called for an object that no longer exists.
pub trait ObjectReconciler: Send + Sync + 'static {
    /// The type that objects are read as. One that does not fit it is set aside until it changes.
    type Object: DeserializeOwned + Send + 'static;

    /// The finalizer that is stored on each object before it is first reconciled, and removed once
    /// [`cleanup`](Self::cleanup) is done. Owned objects need none: Kubernetes deletes them.
    const FINALIZER: Option<&'static str> = None;

    /// Whether each run's result is stored in the object's [status](crate::conditions::Status). `Ready` is true after
    /// a success, and else false with the error, or with what is [`Pending`](crate::Pending).
    const REPORTS_READY: bool = false;

    /// Runs for an object that is not being deleted.
    fn reconcile(
        &self,
        object: Self::Object,
        context: &Context,
    ) -> impl Future<Output = Result<Action, Failure>> + Send;

    /// Runs for an object that is being deleted and still has the finalizer. It may run again after it
    /// has succeeded, and its namespace may by then refuse all creates.
    ///
    /// A controller that defines it without a [`FINALIZER`](Self::FINALIZER) is refused.
    fn cleanup(
        &self,
        object: Self::Object,
        context: &Context,
    ) -> impl Future<Output = Result<Cleanup, Failure>> + Send {
        let _ = (object, context);
        NoCleanup
    }
}

/// The future of the default `cleanup`. Its type shows that a reconciler did not override the method.
struct NoCleanup;

impl Future for NoCleanup {
    type Output = Result<Cleanup, Failure>;

    fn poll(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(Cleanup::Done))
    }
}

pub(super) fn defines_cleanup<R: ObjectReconciler>() -> bool {
    fn future_of<'a, R: ObjectReconciler, F>(_: fn(&'a R, R::Object, &'a Context) -> F) -> &'static str {
        type_name::<F>()
    }
    future_of(R::cleanup) != type_name::<NoCleanup>()
}

/// How far a cleanup has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cleanup {
    /// The finalizer can go.
    Done,
    /// The finalizer stays, and cleanup runs again after this delay or the next change. It is no error.
    NotYet(Duration),
}

pub(super) struct ByKey<R> {
    pub(super) objects: Feed,
    pub(super) reconciler: R,
}

impl<R: ObjectReconciler> Reconciler for ByKey<R> {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let Feed::One(objects) = &self.objects else {
            return Err(Failure::terminal("a key names no cluster"));
        };
        let Some(cached) = objects.cached(&key).await? else { return Ok(Action::Done) };
        let result = self.run(objects, &cached, context).await;
        if R::REPORTS_READY && (result.is_err() || !cached.is_deleting()) {
            return ready::report(objects, &cached, result, serde_json::Map::new(), context).await.0;
        }
        result
    }
}

impl<R: ObjectReconciler> ByKey<R> {
    async fn run(
        &self,
        objects: &Informer<()>,
        cached: &Cached<()>,
        context: &Context,
    ) -> Result<Action, Failure> {
        let object = || cached.view::<R::Object>().decode().map_err(Failure::terminal);
        let Some(finalizer) = R::FINALIZER else {
            return if cached.is_deleting() {
                Ok(Action::Done)
            } else {
                self.reconciler.reconcile(object()?, context).await
            };
        };

        let writes =
            || context.writer().on(objects.cluster()).of_type::<R::Object>(objects.resource().clone());
        match (cached.is_deleting(), cached.finalizers()?.iter().any(|name| name == finalizer)) {
            (false, true) => self.reconciler.reconcile(object()?, context).await,
            (false, false) => {
                // An object that cannot be read could not be cleaned up either, so it gets no finalizer.
                drop(object()?);
                let stored = writes().add_finalizer(cached, finalizer).await?;
                self.reconciler.reconcile(stored, context).await
            }
            (true, true) => match self.reconciler.cleanup(object()?, context).await? {
                Cleanup::NotYet(delay) => Ok(Action::RequeueAfter(delay)),
                Cleanup::Done => {
                    writes().remove_finalizer(cached, finalizer).await?;
                    Ok(Action::Done)
                }
            },
            (true, false) => Ok(Action::Done),
        }
    }
}
