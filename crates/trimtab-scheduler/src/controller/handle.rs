//! Queries to the core, which lives in the leader's task and answers one in each iteration of its loop.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use trimtab::{
    Key, Leadership, Queue,
    prometheus_client::metrics::histogram::{Histogram, exponential_buckets},
};

use crate::dialects::Core;

/// Further questions wait in line, until `ANSWER_TIMEOUT`.
const MAX_QUESTIONS: usize = 16;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub type Question = Box<dyn FnOnce(&mut Core) + Send>;

#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error("this replica is a standby; ask the one that holds the scheduler's Lease")]
    Standby,
    #[error("the scheduler is starting: it waits for its watches, or for a valid configuration")]
    Starting,
    #[error("the scheduler stopped leading during the answer")]
    Ended,
    #[error("the scheduler is too busy to answer within {ANSWER_TIMEOUT:?}")]
    Busy,
}

/// It outlasts leadership terms, and is cheap to clone.
#[derive(Clone)]
pub struct CoreHandle {
    leadership: Leadership,
    channel: Arc<Mutex<Option<CoreChannel>>>,
    /// The `Application` resources whose status may be out of date.
    pub changed_applications: Queue<Key>,
    /// The same for PodGroups.
    pub changed_groups: Queue<Key>,
    /// Whether a gang has precedence in some quota, so that new pods have to be judged.
    pub is_quota_contended: Arc<AtomicBool>,
    /// The seconds that deciding took: for each pass, and for each pod that a pass placed.
    pub timings: [Histogram; 2],
}

/// Reaches the core of one term, so that the pages of an answer all come from the same one.
#[derive(Clone)]
pub struct CoreChannel(mpsc::Sender<Question>);

impl CoreHandle {
    pub fn new(leadership: Leadership) -> Self {
        let timings = [(); 2].map(|()| Histogram::new(exponential_buckets(0.0001, 10.0, 8)));
        Self {
            leadership,
            channel: Arc::default(),
            changed_applications: Queue::new(),
            changed_groups: Queue::new(),
            is_quota_contended: Arc::default(),
            timings,
        }
    }

    /// For the leader, once its core is loaded. The handle is closed when the result is dropped.
    pub fn open(&self) -> mpsc::Receiver<Question> {
        let (sender, receiver) = mpsc::channel(MAX_QUESTIONS);
        *self.channel.lock() = Some(CoreChannel(sender));
        receiver
    }

    /// [`Core::decide`], timed.
    pub fn decide(&self, core: &mut Core, limit: usize) -> bool {
        let (start, before) = (Instant::now(), core.state().history.tally.allocated);
        let has_more = core.decide(limit);
        let (took, placed) = (start.elapsed(), core.state().history.tally.allocated - before);
        self.timings[0].observe(took.as_secs_f64());
        if let Some(each) = took.checked_div(placed.try_into().unwrap_or(u32::MAX)) {
            for _ in 0..placed {
                self.timings[1].observe(each.as_secs_f64());
            }
        }
        has_more
    }

    pub fn channel(&self) -> Result<CoreChannel, Unanswered> {
        let channel = self.channel.lock().clone().filter(|it| !it.0.is_closed());
        channel.ok_or_else(|| self.leadership.term().map_or(Unanswered::Standby, |_| Unanswered::Starting))
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        self.channel()?.ask(read).await
    }
}

impl CoreChannel {
    /// Nothing is scheduled while `read` runs, so it must be short.
    pub async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        self.change(|core| read(core)).await
    }

    /// As [`ask`](Self::ask), for a question whose answer the core has to remember.
    pub async fn change<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        let (reply, answer) = oneshot::channel();
        let question: Question = Box::new(move |core| {
            if !reply.is_closed() {
                let _ = reply.send(act(core));
            }
        });
        let exchange = async {
            self.0.send(question).await.ok()?;
            answer.await.ok()
        };
        timeout(ANSWER_TIMEOUT, exchange).await.map_err(|_| Unanswered::Busy)?.ok_or(Unanswered::Ended)
    }
}
