//! Stores use over time in a ConfigMap, and reads it back for a new leader.

use std::{io::Read, sync::Arc, time::Duration};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::ResourceExt;
use tokio::{sync::Mutex, time::timeout};
use trimtab::{Component, Context, Failure};

use super::{Feeds, handle::CoreHandle, named_map::NamedMap};
use crate::{
    facts::{EndView, PodFacts},
    model::queues::PastUse,
    time::Time,
};

const KEY: &str = "usage.json.gz";
/// The most that is unpacked.
const MAX_BYTES: u64 = 64 << 20;
/// The most that is stored. A ConfigMap holds 1 MiB.
const MAX_PACKED: usize = 1_000_000;
/// A pod that is deleted within this time before its leader crashes loses its use since the last store.
const INTERVAL: Duration = Duration::from_mins(1);
/// While no pod starts or ends, only every so many intervals are stored. A new leader counts the running pods again.
const IDLE_INTERVALS: u32 = 10;
/// The longest that the last store may delay the release of the Lease.
const LAST_STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// If the ledger does not fit, it is stored with less detail and the same totals.
pub fn encode(past_use: &PastUse) -> std::io::Result<Vec<u8>> {
    let (mut past_use, mut rows) = (past_use.clone(), past_use.ledger.len());
    loop {
        let (text, mut gzip) =
            (serde_json::to_vec(&past_use)?, GzEncoder::new(Vec::new(), Compression::default()));
        std::io::Write::write_all(&mut gzip, &text)?;
        let packed = gzip.finish()?;
        if rows == 0 || (packed.len() <= MAX_PACKED && text.len() as u64 <= MAX_BYTES) {
            return Ok(packed);
        }
        rows = rows * 3 / 4;
        past_use.ledger.compact(Time(past_use.until), rows);
    }
}

pub fn decode(packed: &[u8]) -> std::io::Result<PastUse> {
    let mut text = Vec::new();
    GzDecoder::new(packed).take(MAX_BYTES).read_to_end(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

fn stored_in(map: Option<&ConfigMap>) -> Option<std::io::Result<PastUse>> {
    Some(decode(&map?.binary_data.as_ref()?.get(KEY)?.0))
}

/// What cannot be read is reported when it is to be stored, and does not keep pods waiting.
pub async fn load(map: &NamedMap) -> Result<PastUse, Failure> {
    Ok(stored_in(map.get().await?.as_ref()).and_then(Result::ok).unwrap_or_default())
}

/// Our pods that ended after the accounts were last stored and have not been deleted, each with its end.
pub async fn finished_since(feeds: &Feeds, stored: Time) -> Result<Vec<(PodFacts, Time)>, Failure> {
    if stored == Time::default() {
        return Ok(Vec::new());
    }
    let (pods, schedulers) = (feeds.pods.list().await?, feeds.schedulers.clone());
    let read = move || {
        let finished = pods.iter().filter_map(|pod| {
            let ended = pod.view::<EndView>().decode().ok()?.status.ended().filter(|it| *it > stored)?;
            Some((PodFacts::as_it_ran(pod.decode().ok()?, &schedulers)?, ended))
        });
        finished.collect()
    };
    Ok(tokio::task::spawn_blocking(read).await?)
}

/// Has the leader store use over time as it goes, and once more as it stops.
pub fn add(component: &Component, map: NamedMap, handle: CoreHandle) {
    let keeper = Arc::new(Keeper { map, handle, last: Mutex::default() });
    let last = keeper.clone();
    component.spawn("scheduler-usage", move |context| keeper.clone().keep(context));
    component.before_stop("scheduler-usage", async move |context| {
        timeout(LAST_STORE_TIMEOUT, last.store(&context, true)).await?.map(drop)
    });
}

struct Keeper {
    map: NamedMap,
    handle: CoreHandle,
    /// It is locked during a store, so that two never conflict.
    last: Mutex<LastStore>,
}

#[derive(Default)]
struct LastStore {
    /// How many pods had started or ended.
    changes: u64,
    /// The ConfigMap's resource version when it was last decoded or written.
    version: Option<String>,
}

impl Keeper {
    async fn keep(self: Arc<Self>, context: Context) -> Result<(), Failure> {
        *self.last.lock().await = LastStore::default();
        let mut idle = 0;
        loop {
            tokio::time::sleep(INTERVAL).await;
            idle += 1;
            if self.store(&context, idle >= IDLE_INTERVALS).await? {
                idle = 0;
            }
        }
    }

    /// Tells whether it wrote. Unless `is_due`, it does so only if a pod has started or ended, or a backup was restored.
    async fn store(&self, context: &Context, is_due: bool) -> Result<bool, Failure> {
        let mut last = self.last.lock().await;
        let Ok(core) = self.handle.channel() else { return Ok(false) };
        let before = self.map.get().await?;
        let version = before.as_ref().and_then(ResourceExt::resource_version);
        let Ok(unseen) = stored_in(before.as_ref().filter(|_| version != last.version)).transpose().inspect_err(|error| {
            tracing::error!(%error, map = %self.map.key, "past use is not stored, since the ConfigMap cannot be read; repair or delete it");
        }) else {
            return Ok(false);
        };
        let (is_restored, past_use, tally) = core
            .change(|core| {
                let is_restored = unseen.is_some_and(|it| core.add_restored_use(it));
                (is_restored, core.past_use().clone(), core.state().history.tally)
            })
            .await?;
        last.version = version;
        let changes = tally.allocated + tally.released;
        if past_use.accounts.is_empty() || (changes == last.changes && !is_due && !is_restored) {
            return Ok(false);
        }
        let packed = tokio::task::spawn_blocking(move || encode(&past_use)).await??;
        let (binary_data, maps) =
            (Some([(KEY.to_owned(), ByteString(packed))].into()), context.write::<ConfigMap>());
        let written = match before {
            Some(before) => maps.replace(&ConfigMap { binary_data, ..before }).await?,
            None => maps.apply(&ConfigMap { binary_data, ..self.map.empty() }).await?,
        };
        *last = LastStore { changes, version: written.resource_version() };
        Ok(true)
    }
}
