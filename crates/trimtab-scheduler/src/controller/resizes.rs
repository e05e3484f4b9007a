//! Bringing a resize from whichever replica's webhook received it to the leader's core, which alone knows what each
//! queue has been promised.
//!
//! A standby writes its question under a key of one ConfigMap. The leader adds the verdict, and the standby removes the key.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;
use tokio::time::timeout;
use trimtab::{Context, Failure, Writer, util::cut};

use super::{
    Feeds,
    handle::{CoreHandle, Unanswered},
    named_map::NamedMap,
};
use crate::facts::Resize;

/// How long a standby waits for the leader. The API server waits 10 s for the standby.
const LEADER_TIMEOUT: Duration = Duration::from_secs(7);
/// The leader removes an entry of this age, whose standby must have died. It allows for clocks that differ.
const ABANDONED: Duration = Duration::from_mins(10);
const MAX_CAUSE: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Allowed,
    /// With the limit that it would exceed.
    Refused(String),
    /// With why the leader cannot tell now.
    Unavailable(String),
}

/// The value of one key. The two replicas may be of different releases, so keep its form.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    resize: Resize,
    asked: Timestamp,
    verdict: Option<Verdict>,
}

#[derive(Clone)]
pub struct Resizes {
    pub handle: CoreHandle,
    pub feeds: Arc<Feeds>,
    pub map: NamedMap,
}

impl Resizes {
    /// `id` is that of the admission review.
    pub async fn review(&self, id: &str, resize: Resize) -> Verdict {
        if !matches!(self.handle.channel(), Err(Unanswered::Standby)) {
            return self.review_here(resize).await;
        }
        let writer = self.map.informer.cluster().writer_without_lease();
        let verdict = match timeout(LEADER_TIMEOUT, self.ask_leader(&writer, id, resize)).await {
            Ok(Ok(verdict)) => verdict,
            Ok(Err(error)) => {
                Verdict::Unavailable(format!("the scheduler's leader cannot be asked: {error}"))
            }
            Err(_) => Verdict::Unavailable(format!(
                "the scheduler's leader did not answer within {LEADER_TIMEOUT:?}"
            )),
        };
        let (resizes, id) = (self.clone(), id.to_owned());
        // The resize need not wait for this. If it fails, the leader removes the entry later.
        tokio::spawn(async move { resizes.write(&writer, [(id, None)].into()).await });
        verdict
    }

    async fn review_here(&self, resize: Resize) -> Verdict {
        if !self.feeds.are_fresh() {
            return Verdict::Unavailable("the scheduler's watches of pods and nodes are behind".into());
        }
        let answer = async { self.handle.channel()?.change(|core| core.judge_resize(resize)).await };
        match answer.await {
            Ok(Ok(())) => Verdict::Allowed,
            Ok(Err(cause)) => Verdict::Refused(cut(&cause.to_string(), MAX_CAUSE).into()),
            Err(unanswered) => Verdict::Unavailable(unanswered.to_string()),
        }
    }

    async fn ask_leader(&self, writer: &Writer, id: &str, resize: Resize) -> Result<Verdict, Failure> {
        let mut changes = self.map.informer.subscribe();
        if self.map.get().await?.is_none() {
            writer.apply(&self.map.empty()).await?;
        }
        let entry = Entry { resize, asked: Timestamp::now(), verdict: None };
        self.write(writer, [(id.into(), Some(entry))].into()).await?;
        loop {
            let text = self.map.peek()?.and_then(|it| it.data?.remove(id));
            if let Some(verdict) = text.and_then(|it| serde_json::from_str::<Entry>(&it).ok()?.verdict) {
                return Ok(verdict);
            }
            changes.recv().await.ok_or("the watch has stopped")?;
        }
    }

    /// For the leader: answers the standbys.
    pub async fn answer(self, context: Context) -> Result<(), Failure> {
        let mut changes = self.map.informer.subscribe();
        while changes.recv().await.is_some() {
            let mut edits = BTreeMap::new();
            for (id, text) in self.map.get().await?.and_then(|it| it.data).unwrap_or_default() {
                let is_recent =
                    |it: &Entry| Timestamp::now().duration_since(it.asked).unsigned_abs() < ABANDONED;
                match serde_json::from_str(&text).ok().filter(is_recent) {
                    Some(Entry { verdict: Some(_), .. }) => {}
                    Some(entry) => {
                        let verdict = Some(self.review_here(entry.resize.clone()).await);
                        edits.insert(id, Some(Entry { verdict, ..entry }));
                    }
                    None => drop(edits.insert(id, None)),
                }
            }
            if !edits.is_empty() {
                self.write(context.writer(), edits).await?;
            }
        }
        Ok(())
    }

    /// `None` removes a key.
    async fn write(&self, writer: &Writer, entries: BTreeMap<String, Option<Entry>>) -> Result<(), Failure> {
        let as_text = |(id, entry): (String, Option<Entry>)| {
            Ok((id, entry.as_ref().map(serde_json::to_string).transpose()?))
        };
        let data = entries.into_iter().map(as_text).collect::<serde_json::Result<BTreeMap<_, _>>>()?;
        let patch = Patch::Merge(json!({ "data": data }));
        writer.of::<ConfigMap>().view::<IgnoredAny>().patch(&self.map.key, &patch).await?;
        Ok(())
    }
}

#[cfg(test)]
mod stored_tests {
    use super::*;

    /// Add samples, and never edit one.
    #[test]
    fn an_entry_is_read_and_written_in_one_form() {
        let resize = r#"{"namespace":"a","name":"b","uid":"c","resourceVersion":"7","cpu":1500,"memory":1024,"dryRun":false}"#;
        let verdicts = [
            ("null", None),
            (r#""allowed""#, Some(Verdict::Allowed)),
            (r#"{"refused":"full"}"#, Some(Verdict::Refused("full".into()))),
            (r#"{"unavailable":"busy"}"#, Some(Verdict::Unavailable("busy".into()))),
        ];
        for (written, verdict) in verdicts {
            let text = format!(r#"{{"resize":{resize},"asked":"2027-01-02T03:04:05Z","verdict":{written}}}"#);
            let entry: Entry = serde_json::from_str(&text).unwrap();
            assert_eq!((entry.resize.cpu, entry.resize.memory, &entry.verdict), (1500, 1024, &verdict));
            assert_eq!(serde_json::to_string(&entry).unwrap(), text);
        }
    }
}
