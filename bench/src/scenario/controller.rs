//! One controller on each runtime: it brings every Widget's status up to date, then follows paced changes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use http::Method;
use kube::{Api, CustomResourceExt, api::ListParams};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use trimtab_bench::{Widget, WidgetSpec, now_micros};

use super::{Bench, ONE_THREAD, free_address, http_get, shuffled};
use crate::{
    contestant::{Contestant, Entrant},
    population::{self, text::Dice},
    report::{Metric, Table, percentile},
    server::each,
};

const GO: Entrant =
    Entrant { name: "controller-runtime", program: "go/controller", arguments: &[], environment: &[] };
const ENTRANTS: [Entrant; 3] = [
    Entrant { name: "Trimtab", program: "bench-controller", arguments: &[], environment: &[] },
    GO,
    Entrant { name: "controller-runtime, one thread", environment: ONE_THREAD, ..GO },
];
const WORKERS: &str = "4";
/// Between changes. The server must have time to spare, or the delay measured is its own queue.
const PACE: Duration = Duration::from_millis(10);
/// The longest that a controller may go without a patch while it has work.
const STALL: Duration = Duration::from_mins(2);

const CPU: Metric = Metric { name: "CPU, s", target: Some(3.0) };
const PEAK: Metric = Metric { name: "Peak RSS, MiB", target: Some(4.0) };
const CONVERGE: Metric = Metric { name: "Time to converge, s", target: None };
const TAIL_ALONE: Metric = Metric { name: "Change to reconcile alone, p99 ms", target: None };
const MEDIAN: Metric = Metric { name: "Together, p50 ms", target: None };
const TAIL: Metric = Metric { name: "Together, p99 ms", target: Some(1.0) };

impl Bench<'_> {
    pub async fn controller(&self) -> Result<Table> {
        let (count, changes) = (self.options.objects, self.options.objects / 10);
        let widgets = self.load_widgets().await?;
        let mut table = Table::new(format!("Reconciling {count} custom resources, then {changes} changes"));

        let mut release = String::new();
        for (turn, entrant) in self.options.turns(&ENTRANTS).enumerate() {
            eprintln!("reconciling with {}", entrant.name);
            release = now_micros().to_string();
            let metrics = free_address()?;
            let mut contestant = self.start(entrant, &[&release, WORKERS, &metrics.to_string(), "0", "1"])?;
            await_patches(&mut contestant, count).await?;
            let converged = contestant.started.elapsed();
            contestant.idle().await?;

            self.change(&shuffled(widgets.iter().collect(), turn)[..changes]).await?;
            await_patches(&mut contestant, count + changes).await?;
            table.record(entrant.name, CPU, contestant.cpu()?.as_secs_f64());
            table.record(entrant.name, PEAK, contestant.memory("VmHWM")?);
            table.record(entrant.name, CONVERGE, converged.as_secs_f64());

            let page = http_get(metrics, "/metrics").await?;
            ensure!(page.contains("controller_runtime_reconcile_total{"), "{} counts no runs", entrant.name);
            record_delays(&mut table, contestant, changes, &[(TAIL_ALONE, 99)]).await?;
            self.check_statuses(&release).await.context(entrant.name)?;
        }
        for round in 0..self.options.rounds {
            self.race(&shuffled(widgets.iter().collect(), round)[..2 * changes], &release, &mut table)
                .await?;
        }
        Ok(table)
    }

    /// All entrants time the same changes, so that a stall of the server counts against each alike. They
    /// share the status patches, which leaves the server and each watch the load of one controller.
    async fn race(&self, widgets: &[&Widget], release: &str, table: &mut Table) -> Result<()> {
        eprintln!("following {} changes together", widgets.len());
        let entrants = self.options.chosen(&ENTRANTS);
        let shares = entrants.len();
        // One stale status for each, whose patch shows that it has synced.
        self.change(&widgets[..shares]).await?;
        let mut contestants = Vec::new();
        for (share, entrant) in entrants.into_iter().enumerate() {
            let arguments = [release, WORKERS, "127.0.0.1:0", &share.to_string(), &shares.to_string()];
            let mut contestant = self.start(entrant, &arguments)?;
            await_patches(&mut contestant, 1).await?;
            contestant.idle().await?;
            contestants.push(contestant);
        }
        self.change(widgets).await?;
        for (share, mut contestant) in contestants.into_iter().enumerate() {
            let own = (0..widgets.len()).filter(|step| replicas(*step) % shares == share).count();
            await_patches(&mut contestant, 1 + own).await?;
            contestant.idle().await?;
            record_delays(table, contestant, widgets.len(), &[(MEDIAN, 50), (TAIL, 99)]).await?;
        }
        self.check_statuses(release).await
    }

    async fn check_statuses(&self, release: &str) -> Result<()> {
        let widgets = self.list_widgets().await?;
        let done = widgets.iter().filter(|it| it.status == Some(it.wanted_status(release)));
        ensure!(done.count() == self.options.objects, "a Widget was left with the wrong status");
        Ok(())
    }

    /// Each has a status from the start, so that the first entrant has the same work as the others.
    async fn load_widgets(&self) -> Result<Vec<Widget>> {
        let (server, count) = (self.server, self.options.objects);
        server.plane.install_crd(Widget::crd()).await;
        let namespaces = population::namespaces(count);
        let load = async {
            server.create_namespaces(&namespaces).await?;
            each(0..count, async |index| {
                let widget = widget(index, &namespaces, self.options.extra_settings);
                let path = format!("{}?fieldManager=deployer", collection(&widget));
                server.write(Method::POST, &path, &json!(widget)).await?;
                let status = json!({"status": widget.wanted_status("the loader")});
                server
                    .write(
                        Method::PATCH,
                        &format!("{}/status?fieldManager=widgets", path_of(&widget)),
                        &status,
                    )
                    .await
            })
            .await
        };
        server.load_once(&format!("{count} Widgets"), load).await?;
        self.list_widgets().await
    }

    async fn list_widgets(&self) -> Result<Vec<Widget>> {
        Ok(Api::all(self.server.client.clone()).list(&ListParams::default()).await?.items)
    }

    /// Sends each change on time, whether or not the last has been answered.
    async fn change(&self, widgets: &[&Widget]) -> Result<()> {
        let start = Instant::now();
        let writes = widgets.iter().enumerate().map(|(step, widget)| async move {
            sleep_until(start + PACE * u32::try_from(step)?).await;
            let change = json!({"spec": {"replicas": replicas(step), "changedAt": now_micros()}});
            self.server
                .write(Method::PATCH, &format!("{}?fieldManager=deployer", path_of(widget)), &change)
                .await
        });
        try_join_all(writes).await.map(drop)
    }
}

fn replicas(step: usize) -> usize {
    step % 50
}

fn widget(index: usize, namespaces: &[String], extra_settings: usize) -> Widget {
    let mut dice = Dice::at(&[3, index]);
    let app = dice.name();
    let spec = WidgetSpec {
        image: format!("images.example/{}/{app}:{}", dice.noun(), dice.version()),
        replicas: dice.0.u32(1..10),
        hosts: (0..dice.0.u8(1..4)).map(|_| format!("{}.{}.example", dice.name(), dice.noun())).collect(),
        settings: (0..dice.0.u8(2..=10)).map(|_| (dice.setting_name(), dice.setting())).collect(),
        changed_at: 0,
    };
    let mut widget = Widget::new(&format!("{app}-{index}"), spec);
    widget.metadata.namespace = Some(dice.pick(namespaces).clone());
    widget.metadata.annotations = Some([("checksum/settings".into(), dice.hex(64))].into());
    widget.metadata.labels =
        Some([("app.kubernetes.io/name".into(), app), ("owner".into(), dice.noun().into())].into());
    widget
        .spec
        .settings
        .extend((0..extra_settings).map(|at| (format!("{}_{at}", dice.setting_name()), dice.setting())));
    widget
}

fn collection(widget: &Widget) -> String {
    <Widget as kube::Resource>::url_path(&(), widget.metadata.namespace.as_deref())
}

fn path_of(widget: &Widget) -> String {
    format!("{}/{}", collection(widget), widget.metadata.name.as_deref().unwrap_or_default())
}

async fn await_patches(contestant: &mut Contestant, wanted: usize) -> Result<()> {
    let (mut seen, mut moved) = (0, Instant::now());
    loop {
        contestant.tell("").await?;
        let patches: usize = contestant.line().await?.parse()?;
        if patches == wanted {
            return Ok(());
        }
        if patches > seen {
            (seen, moved) = (patches, Instant::now());
        }
        ensure!(
            patches < wanted && moved.elapsed() < STALL,
            "{} made {patches} patches, not {wanted}",
            contestant.name
        );
        sleep(Duration::from_millis(200)).await;
    }
}

async fn record_delays(
    table: &mut Table,
    contestant: Contestant,
    changes: usize,
    percentiles: &[(Metric, usize)],
) -> Result<()> {
    let name = contestant.name;
    let lines = contestant.finish().await?;
    let mut delays = lines.iter().map(|line| line.parse()).collect::<Result<Vec<f64>, _>>()?;
    ensure!(delays.len() == changes, "{name} timed {} of {changes} changes", delays.len());
    delays.sort_by(f64::total_cmp);
    for &(metric, percent) in percentiles {
        table.record(name, metric, percentile(&delays, percent).context("nothing changed")? / 1e3);
    }
    Ok(())
}
