//! Questions for the core, which lives in the leader's task and answers one in each turn of its loop.

use std::{sync::Arc, time::Duration};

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

/// Further questions wait for room, within their patience.
const MAX_QUESTIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);

pub type Question = Box<dyn FnOnce(&mut Core) + Send>;

#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error("this replica is a standby; ask the one that holds the scheduler's Lease")]
    Standby,
    #[error("the scheduler is starting: it waits for its watches, or for a valid configuration")]
    Starting,
    #[error("the scheduler stopped leading during the answer")]
    Ended,
    #[error("the scheduler is too busy to answer within {PATIENCE:?}")]
    Busy,
}

/// It outlasts terms, and is cheap to clone.
#[derive(Clone)]
pub struct CoreHandle(Arc<Shared>);

struct Shared {
    leadership: Leadership,
    line: Mutex<Option<Line>>,
    progressed: Queue<Key>,
    /// The seconds that deciding took: for each pass, and for each pod that a pass placed.
    timings: [Histogram; 2],
}

/// Leads to the core of one term, so that the pages of an answer all come from the same one.
#[derive(Clone)]
pub struct Line(mpsc::Sender<Question>);

impl CoreHandle {
    pub fn new(leadership: Leadership) -> Self {
        let timings = [(); 2].map(|()| Histogram::new(exponential_buckets(0.0001, 10.0, 8)));
        Self(Arc::new(Shared { leadership, line: Mutex::default(), progressed: Queue::new(), timings }))
    }

    /// The `Application` resources whose status may be out of date.
    pub fn progressed(&self) -> &Queue<Key> {
        &self.0.progressed
    }

    pub fn timings(&self) -> &[Histogram; 2] {
        &self.0.timings
    }

    /// For the leader, once its core is loaded. The handle is closed when the result is dropped.
    pub fn open(&self) -> mpsc::Receiver<Question> {
        let (sender, receiver) = mpsc::channel(MAX_QUESTIONS);
        *self.0.line.lock() = Some(Line(sender));
        receiver
    }

    /// [`Core::decide`], timed.
    pub fn decide(&self, core: &mut Core, limit: usize) -> bool {
        let (start, before) = (Instant::now(), core.state().history.tally.allocated);
        let has_more = core.decide(limit);
        let (took, placed) = (start.elapsed(), core.state().history.tally.allocated - before);
        self.0.timings[0].observe(took.as_secs_f64());
        if let Some(each) = took.checked_div(placed.try_into().unwrap_or(u32::MAX)) {
            for _ in 0..placed {
                self.0.timings[1].observe(each.as_secs_f64());
            }
        }
        has_more
    }

    /// Passes on which applications have changed state.
    pub fn report(&self, core: &mut Core) {
        for key in core.take_changed_applications() {
            self.0.progressed.add(key);
        }
    }

    pub fn line(&self) -> Result<Line, Unanswered> {
        let line = self.0.line.lock().clone().filter(|it| !it.0.is_closed());
        line.ok_or_else(|| self.0.leadership.term().map_or(Unanswered::Standby, |_| Unanswered::Starting))
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        self.line()?.ask(read).await
    }

    /// As [`ask`](Self::ask), for a question whose answer the core has to remember.
    pub async fn change<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        self.line()?.exchange(act).await
    }
}

impl Line {
    /// Nothing is scheduled while `read` runs, so it must be short.
    pub async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        self.exchange(|core| read(core)).await
    }

    async fn exchange<T: Send + 'static>(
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
        timeout(PATIENCE, exchange).await.map_err(|_| Unanswered::Busy)?.ok_or(Unanswered::Ended)
    }
}
