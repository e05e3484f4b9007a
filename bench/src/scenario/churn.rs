//! Whether the cache's memory follows the live pods, while every workload is rolled out again and again.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::{Bench, POD_CACHE, check_index};
use crate::{report::verdict, server::each};

const ROLLOUTS: usize = 10;
const ALLOWED_GROWTH_PERCENT: f64 = 20.0;

impl Bench<'_> {
    pub async fn churn(&self) -> Result<String> {
        let (count, mut old) = (self.options.objects, self.load_pods().await?);
        let mut cache = self.sync(&POD_CACHE).await?;
        cache.idle().await?;
        let (first, first_heap) = (cache.memory("VmRSS")?, cache.memory("RssAnon")?);
        let mut text =
            format!("## Replacing {count} pods\n\n| Rollouts | RSS, MiB | Not from files, MiB |\n");
        writeln!(text, "| --- | --- | --- |\n| 0 | {first:.1} | {first_heap:.1} |")?;

        let mut heap = first_heap;
        for revision in 1..=ROLLOUTS {
            let new = self.population(revision);
            each(old.pods().into_iter().zip(new.pods()), async |(old, new)| {
                self.server.replace_pod(&old, &new).await
            })
            .await?;
            cache.idle().await?;
            let last = cache.memory("VmRSS")?;
            heap = cache.memory("RssAnon")?;
            eprintln!("rollout {revision} of {ROLLOUTS}: {last:.1} MiB, from {first:.1}");
            writeln!(text, "| {revision} | {last:.1} | {heap:.1} |")?;
            old = new;
        }

        check_index(&mut cache, &old.pods()).await?;
        let peak = cache.memory("VmHWM")?;
        // An update may merge with the addition before it or the deletion after it, so their number varies.
        let said = cache.finish().await?.concat();
        let (added, deleted) = (count * (ROLLOUTS + 1), count * ROLLOUTS);
        ensure!(
            said.starts_with(&format!("added {added} ")) && said.ends_with(&format!(" deleted {deleted}")),
            "the cache said {said:?}, but {added} pods were added and {deleted} deleted"
        );
        // The kernel maps and drops pages of code as it likes, which would hide a leak.
        let growth = (heap / first_heap - 1.0) * 100.0;
        let verdict = verdict(growth <= ALLOWED_GROWTH_PERCENT);
        writeln!(
            text,
            "\nMemory not from files changed by {growth:+.1}% (target {ALLOWED_GROWTH_PERCENT}%: {verdict})."
        )?;
        writeln!(text, "Its peak was {peak:.1} MiB. The handler counted: {said}.")?;
        Ok(text)
    }
}
