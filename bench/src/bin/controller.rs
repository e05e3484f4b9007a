//! The Widget controller on Trimtab: `bench-controller RELEASE WORKERS METRICS_ADDRESS SHARE SHARES`.
//!
//! It patches only the Widgets whose replicas, divided by `SHARES`, leave `SHARE`.
//! It answers each line of input with its count of patches. When input closes it prints, for each change
//! made since it started, the microseconds until the change was reconciled.

use std::sync::Arc;

use anyhow::bail;
use kube::api::Patch;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use trimtab::{Action, Cluster, Context, Controller, Failure, Key, Manager, ObjectReconciler, predicate};
use trimtab_bench::{Widget, WidgetStatus, now_micros};

#[derive(Default)]
struct Tally {
    patches: usize,
    delays: Vec<u64>,
}

struct Summarizer {
    release: String,
    share: u32,
    shares: u32,
    started: u64,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Serialize)]
struct StatusPatch {
    status: WidgetStatus,
}

impl ObjectReconciler for Summarizer {
    type Object = Widget;

    async fn reconcile(&self, widget: Widget, context: &Context) -> Result<Action, Failure> {
        if widget.spec.changed_at > self.started {
            self.tally.lock().delays.push(now_micros().saturating_sub(widget.spec.changed_at));
        }
        let status = widget.wanted_status(&self.release);
        if widget.status.as_ref() == Some(&status) || widget.spec.replicas % self.shares != self.share {
            return Ok(Action::Done);
        }
        let patch = Patch::Merge(StatusPatch { status });
        context.write::<Widget>().status().patch(&Key::of(&widget), &patch).await?;
        self.tally.lock().patches += 1;
        Ok(Action::Done)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [release, workers, metrics, share, shares] = &arguments[..] else {
        bail!("usage: bench-controller RELEASE WORKERS METRICS_ADDRESS SHARE SHARES");
    };
    trimtab::init_logs(trimtab::LogFormat::Text, "warn")?;
    let tally = Arc::<Mutex<Tally>>::default();
    let summarizer = Summarizer {
        release: release.clone(),
        share: share.parse()?,
        shares: shares.parse()?,
        started: now_micros(),
        tally: tally.clone(),
    };

    let cluster = Cluster::builder(kube::Config::infer().await?).field_manager("widgets").build()?;
    let widgets = cluster.informer::<Widget>()?.changes().filter(predicate::generation_changed);
    let manager =
        Manager::builder("widgets", &cluster).election(None).probe_address(metrics.parse()?).build()?;
    manager.add(Controller::for_objects("widgets", widgets, summarizer).workers(workers.parse()?))?;

    let answer_input = async {
        let mut input = BufReader::new(stdin()).lines();
        while let Ok(Some(_)) = input.next_line().await {
            println!("{}", tally.lock().patches);
        }
    };
    manager.run_until(answer_input).await?;
    for delay in &tally.lock().delays {
        println!("{delay}");
    }
    Ok(())
}
