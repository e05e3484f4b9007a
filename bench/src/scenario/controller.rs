//! One controller on each runtime: it brings every Widget's status up to date, then follows paced changes.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use http::Method;
use kube::{Api, CustomResourceExt, api::ListParams};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, sleep_until},
};
use trimtab_bench::{Widget, WidgetSpec, now_micros};

use super::{Bench, ONE_THREAD, shuffled};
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
const MEDIAN: Metric = Metric { name: "Change to reconcile, p50 ms", target: None };
const TAIL: Metric = Metric { name: "p99 ms", target: Some(1.0) };

impl Bench<'_> {
    pub async fn controller(&self) -> Result<Table> {
        let (count, changes) = (self.options.objects, self.options.objects / 10);
        let widgets = self.load_widgets().await?;
        let mut table = Table::new(format!("Reconciling {count} custom resources, then {changes} changes"));

        for (turn, entrant) in self.turns(&ENTRANTS).enumerate() {
            eprintln!("reconciling with {}", entrant.name);
            let release = now_micros().to_string();
            let metrics = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
            let mut contestant = self.start(entrant, &[&release, WORKERS, &metrics.to_string()])?;
            await_patches(&mut contestant, count).await?;
            let converged = contestant.started.elapsed();
            contestant.idle().await?;

            self.change(&shuffled(widgets.iter().collect(), turn)[..changes]).await?;
            await_patches(&mut contestant, count + changes).await?;
            table.record(entrant.name, CPU, contestant.cpu()?.as_secs_f64());
            table.record(entrant.name, PEAK, contestant.memory("VmHWM")?);
            table.record(entrant.name, CONVERGE, converged.as_secs_f64());

            check_metrics(metrics).await.with_context(|| format!("scrape {}", entrant.name))?;
            let lines = contestant.finish().await?;
            let mut delays = lines.iter().map(|line| line.parse()).collect::<Result<Vec<f64>, _>>()?;
            ensure!(delays.len() == changes, "{} timed {} of {changes} changes", entrant.name, delays.len());
            delays.sort_by(f64::total_cmp);
            for (metric, percent) in [(MEDIAN, 50), (TAIL, 99)] {
                table.record(
                    entrant.name,
                    metric,
                    percentile(&delays, percent).context("nothing changed")? / 1e3,
                );
            }

            let done = self
                .list_widgets()
                .await?
                .into_iter()
                .filter(|it| it.status == Some(it.wanted_status(&release)));
            ensure!(done.count() == count, "{} left a Widget with the wrong status", entrant.name);
        }
        Ok(table)
    }

    /// Each has a status from the start, so that the first entrant has the same work as the others.
    async fn load_widgets(&self) -> Result<Vec<Widget>> {
        let (server, count) = (self.server, self.options.objects);
        server.plane.install_crd(Widget::crd()).await;
        let namespaces = population::namespaces(count);
        let load = async {
            server.create_namespaces(&namespaces).await?;
            each(0..count, async |index| {
                let widget = widget(index, &namespaces);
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
        let writes = (0..).zip(widgets).map(|(step, widget)| async move {
            sleep_until(start + PACE * step).await;
            let change = json!({"spec": {"replicas": step % 50, "changedAt": now_micros()}});
            self.server
                .write(Method::PATCH, &format!("{}?fieldManager=deployer", path_of(widget)), &change)
                .await
        });
        try_join_all(writes).await.map(drop)
    }
}

fn widget(index: usize, namespaces: &[String]) -> Widget {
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

async fn check_metrics(address: SocketAddr) -> Result<()> {
    let (mut connection, mut page) = (TcpStream::connect(address).await?, String::new());
    connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    connection.read_to_string(&mut page).await?;
    ensure!(page.contains("controller_runtime_reconcile_total{"), "its metrics count no reconciles");
    Ok(())
}
