//! Sources of keys from outside Kubernetes: channels, streams, timers and polls.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use tokio::{
    sync::{Mutex, mpsc},
    time::Instant,
};

use crate::{Cause, Failure, Queue, QueueKey, queue::Add, time};

/// The shortest period of a timer or a poll.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Queues keys while its controller runs, and so only on the leader. Its name is recorded as their cause.
pub struct Source<K> {
    pub(super) start: Box<dyn Fn(Queue<K>) -> BoxFuture<'static, ()> + Send + Sync>,
}

impl<K: QueueKey> Source<K> {
    /// `start` is called at the beginning of each term as leader.
    pub(super) fn new<F>(start: impl Fn(Queue<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { start: Box::new(move |queue| start(queue).boxed()) }
    }

    /// Queues each key of a stream.
    pub fn stream(name: &str, keys: impl Stream<Item = K> + Send + 'static) -> Self {
        let (cause, keys) = (Cause::Source(name.into()), Arc::new(Mutex::new(keys.fuse().boxed())));
        Self::new(move |queue| {
            let (cause, keys) = (cause.clone(), keys.clone());
            async move {
                let mut keys = keys.lock().await;
                while let Some(key) = keys.next().await {
                    queue.push(key, Add::because(cause.clone()));
                    tokio::task::consume_budget().await;
                }
            }
        })
    }

    /// Queues each key sent on a channel.
    pub fn channel(name: &str, mut keys: mpsc::Receiver<K>) -> Self {
        Self::stream(name, futures::stream::poll_fn(move |task| keys.poll_recv(task)))
    }

    /// Queues `key` at the start, and then every `period`.
    pub fn timer(name: &str, period: Duration, key: K) -> Self {
        let cause = Cause::Source(name.into());
        Self::new(move |queue| {
            let (cause, key) = (cause.clone(), key.clone());
            async move {
                loop {
                    queue.push(key.clone(), Add::because(cause.clone()));
                    pause(period).await;
                }
            }
        })
    }

    /// Calls `fetch` at the start and then `period` after each answer, and queues the keys whose value
    /// is new, changed or gone. A call that fails is logged, and changes nothing.
    pub fn poll<V, F>(name: &str, period: Duration, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        V: PartialEq + Send + 'static,
        F: Future<Output = Result<HashMap<K, V>, Failure>> + Send + 'static,
    {
        let (name, fetch) = (Arc::<str>::from(name), Arc::new(fetch));
        Self::new(move |queue| {
            let (name, fetch) = (name.clone(), fetch.clone());
            async move {
                let mut before = HashMap::new();
                loop {
                    match fetch().await {
                        Ok(now) => {
                            let changed = now.iter().filter(|(key, value)| before.get(*key) != Some(*value));
                            let gone = before.iter().filter(|(key, _)| !now.contains_key(*key));
                            for (key, _) in changed.chain(gone) {
                                queue.push(key.clone(), Add::because(Cause::Source(name.clone())));
                            }
                            before = now;
                        }
                        Err(error) => tracing::warn!(source = &*name, %error, "a poll failed"),
                    }
                    pause(period).await;
                }
            }
        })
    }
}

async fn pause(period: Duration) {
    tokio::time::sleep_until(time::after(Instant::now(), period.max(SHORTEST_PERIOD))).await;
}
