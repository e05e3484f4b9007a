//! Stores use over time in a ConfigMap, and reads it back for a new leader.

use std::{io::Read, time::Duration};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use trimtab::{Context, Failure};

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
/// A pod that is deleted within this time before its leader stops loses its use since the last store.
const INTERVAL: Duration = Duration::from_mins(1);
/// While no pod starts or ends, only every so many intervals are stored. A new leader counts the running pods again.
const IDLE_INTERVALS: u32 = 60;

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

/// What cannot be read is reported by [`store`], and does not keep pods waiting.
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

/// For the leader.
pub async fn store(map: NamedMap, handle: CoreHandle, context: Context) -> Result<(), Failure> {
    let (mut stored_changes, mut idle) = (0, 0);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Ok(core) = handle.channel() else { continue };
        let (past_use, tally) =
            core.change(|core| (core.past_use().clone(), core.state().history.tally)).await?;
        idle += 1;
        let changes = tally.allocated + tally.released;
        if past_use.accounts.is_empty() || (changes == stored_changes && idle < IDLE_INTERVALS) {
            continue;
        }
        let before = map.get().await?;
        if let Some(Err(error)) = stored_in(before.as_ref()) {
            tracing::error!(%error, map = %map.key, "past use is not stored, since the ConfigMap cannot be read; repair or delete it");
            continue;
        }
        let packed = tokio::task::spawn_blocking(move || encode(&past_use)).await??;
        let binary_data = Some([(KEY.to_owned(), ByteString(packed))].into());
        match before {
            Some(before) => {
                context.write::<ConfigMap>().replace(&ConfigMap { binary_data, ..before }).await?
            }
            None => context.write::<ConfigMap>().apply(&ConfigMap { binary_data, ..map.empty() }).await?,
        };
        (stored_changes, idle) = (changes, 0);
    }
}
