//! Probes, metrics and the record of runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use trimtab::{
    Action, Controller, Election, Failure, Key, Outcome, prometheus_client::metrics::counter::Counter,
    webhook::Admission,
};
use trimtab_testkit::{Fault, Match, eventually};

use crate::{
    replica::{Replica, Site},
    support::{Logs, Tally, quick},
    webhooks::loopback,
};

const STALENESS: &str = r#"trimtab_informer_staleness_seconds{cluster="local",resource="configmaps"}"#;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_run_that_blocks_its_thread_fails_liveness_until_it_ends() {
    let site = Site::new("stuck").await;
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    let controller = Controller::from_fn("deadlocked", move |_, _| {
        let _ = tokio::task::block_in_place(|| blocked.lock().recv());
        async { Ok(Action::Done) }
    });
    controller.queue().add(Key::cluster_scoped("a"));
    let manager = site.manager(&site.cluster()).build().unwrap();
    manager.add(controller.timeout(Duration::from_millis(100))).unwrap();
    let replica = Replica::ready(manager).await;
    assert!(replica.answers("/healthz", 503).await.contains("a run of deadlocked has been stuck"));
    assert!(replica.metric("workqueue_longest_running_processor_seconds").await > 0.2);
    drop(unblock);
    replica.answers("/healthz", 200).await;
}

#[tokio::test]
async fn a_canary_whose_run_does_not_come_fails_liveness_but_not_on_a_standby() {
    let site = Site::new("canary").await;
    let manager = site.candidate(&site.cluster()).build().unwrap();
    let leadership = manager.main_component().leadership().clone();
    let canary = manager.canary("heartbeat", Duration::ZERO);
    let replica = Replica::ready(manager).await;
    eventually("the lead", || async { leadership.term() }).await;
    canary.expect("7");
    assert!(replica.answers("/healthz", 503).await.starts_with("heartbeat: no run has seen 7"));
    canary.seen("7");
    // The run may come before the reply to the write.
    canary.expect("7");
    assert_eq!(replica.get("/healthz").await.0, 200);

    canary.expect("8");
    assert_eq!(replica.get("/healthz").await.0, 503);
    site.hand_to("other").await;
    replica.answers("/healthz", 200).await;
}

#[tokio::test]
async fn an_outage_that_leaves_the_caches_stale_fails_neither_probe() {
    let (site, second) = (Site::new("outage").await, Duration::from_secs(1));
    let (proxy, _) = site.proxied().await;
    let cluster = quick(proxy.config()).stale_after(second * 3).build().unwrap();
    let maps = cluster.select::<ConfigMap>().namespace(&site.name).informer().unwrap();
    let election = Election::new(second * 3, second * 2, second / 10).unwrap();
    let manager = site.manager(&cluster).election(election).webhook_server(loopback()).build().unwrap();
    manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
    manager.add(Tally::default().controller().reconciles(&maps)).unwrap();
    let canary = manager.canary("heartbeat", Duration::ZERO);
    let replica = Replica::ready(manager).await;

    proxy.refuse_connections();
    canary.expect("1");
    eventually("a failing watch", || async { maps.status().error }).await;
    eventually("staleness", || async {
        let stale = maps.status().stale;
        assert_eq!((replica.get("/healthz").await.0, replica.get("/readyz").await.0), (200, 200));
        stale
    })
    .await;
    assert!(replica.metric(STALENESS).await > 3.0);
    site.verdict_is("not that name").await;
}

#[tokio::test]
async fn before_the_first_sync_it_is_alive_but_not_ready_and_staleness_is_minus_one() {
    let site = Site::new("unsynced").await;
    let (proxy, cluster) = site.proxied().await;
    proxy.inject(&Match::any().resource("configmaps"), Fault::status(500));
    let maps = cluster.select::<ConfigMap>().namespace(&site.name).informer().unwrap();
    let manager = site.manager(&cluster).build().unwrap();
    manager.add(Tally::default().controller().reconciles(&maps)).unwrap();
    let replica = Replica::start(manager);
    assert_eq!(replica.get("/readyz").await, (503, "informers: not synced yet\n".to_owned()));
    assert_eq!((replica.get("/healthz").await.0, replica.get("/other").await.0), (200, 404));
    assert_eq!(replica.count(STALENESS).await, -1);
    proxy.heal();
    replica.answers("/readyz", 200).await;
    assert!(replica.metric(STALENESS).await >= 0.0);
}

#[tokio::test]
async fn each_check_that_fails_has_a_line_in_its_own_probe() {
    let site = Site::new("checks").await;
    let manager = site.manager(&site.cluster()).build().unwrap();
    manager.liveness_check("disk", || Err("full".into()));
    manager.readiness_check("fine", || Ok(()));
    manager.readiness_check("model", || Err("loading".into()));
    let replica = Replica::start(manager);
    assert_eq!(replica.get("/healthz").await, (503, "disk: full\n".to_owned()));
    assert_eq!(replica.get("/readyz").await, (503, "model: loading\n".to_owned()));
    let taken = site.manager(&site.cluster()).probe_address(replica.probes).build().err().unwrap();
    assert!(taken.to_string().contains(&format!("cannot listen on {}", replica.probes)), "{taken}");
}

/// Checks the rules of the exposition format, and returns the label names of each sample name.
fn parse(scrape: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    let (mut families, mut series, mut found) =
        (Vec::new(), BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for line in scrape.strip_suffix("# EOF\n").unwrap().lines().filter(|line| !line.starts_with("# HELP ")) {
        if let Some((name, sort)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            assert!(is_name(name) && families.iter().all(|(other, _)| *other != name), "{line}");
            families.push((name, sort));
            continue;
        }
        let (sample, value) = line.rsplit_once(' ').unwrap();
        assert!(value.parse::<f64>().is_ok() && series.insert(sample), "{line}");
        let (name, labels) = sample.strip_suffix('}').map_or((sample, ""), |it| it.split_once('{').unwrap());
        let (family, sort) = families.last().unwrap();
        let suffix = name.strip_prefix(family).expect(line);
        let fits = matches!(
            (*sort, suffix),
            ("gauge", "") | ("counter", "_total") | ("histogram", "_sum" | "_count" | "_bucket")
        );
        assert!(fits, "{line}");
        let names = found.entry(name).or_default();
        for label in labels.split_terminator(',') {
            let (name, value) = label.split_once('=').unwrap();
            let value = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).expect(line);
            assert!(is_name(name) && !value.replace("\\\"", "").contains('"'), "{line}");
            names.insert(name);
        }
    }
    found
}

/// A prefix, the labels, and the rest of each name. A histogram is named by its count.
#[rustfmt::skip]
const STANDARD: &[(&str, &str, &str)] = &[
    ("controller_runtime_", "controller result", "reconcile_total"),
    ("controller_runtime_", "controller", "reconcile_errors_total terminal_reconcile_errors_total reconcile_panics_total \
        reconcile_timeouts_total reconcile_time_seconds_count max_concurrent_reconciles active_workers"),
    ("workqueue_", "controller name priority", "depth"),
    ("workqueue_", "controller name", "adds_total retries_total queue_duration_seconds_count work_duration_seconds_count \
        unfinished_work_seconds longest_running_processor_seconds"),
    ("rest_client_", "cluster code host method", "requests_total"),
    ("rest_client_", "cluster host verb", "request_duration_seconds_count request_size_bytes_count \
        response_size_bytes_count request_retries_total"),
    ("leader_election_", "name", "master_status slowpath_total"),
    ("controller_runtime_webhook_", "webhook", "latency_seconds_count requests_in_flight"),
    ("controller_runtime_webhook_", "code webhook", "requests_total"),
    ("controller_runtime_webhook_", "", "panics_total"),
    ("certwatcher_", "", "read_certificate_total read_certificate_errors_total"),
    ("trimtab_informer_", "cluster resource", "staleness_seconds objects undecodable_objects relists_total"),
    ("", "", "own_total"),
];

#[tokio::test]
async fn a_scrape_is_well_formed_with_the_standard_names_and_no_objects_name() {
    let (site, tally) = (Site::new("scrape").await, Tally::default());
    let cluster = site.cluster();
    let maps = cluster.select::<ConfigMap>().namespace(&site.name).labels("test").informer().unwrap();
    let manager = site.candidate(&cluster).webhook_server(loopback()).build().unwrap();
    manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
    manager.add(tally.controller().reconciles(&maps)).unwrap();
    manager.add(Controller::<Key>::from_fn("a \"quoted\"\nname", |_, _| async { Ok(Action::Done) })).unwrap();
    manager.register_metric("own", "The program's own", Counter::<u64>::default());
    let replica = Replica::ready(manager).await;
    site.verdict_is("not that name").await;
    site.create("private-name").await.unwrap();
    tally.reaches("private-name", 1).await;

    let (_, scrape) = replica.get("/metrics").await;
    let found = parse(&scrape);
    for (prefix, labels, names) in STANDARD {
        for name in names.split_whitespace().map(|name| format!("{prefix}{name}")) {
            assert_eq!(found.get(&*name), Some(&labels.split_whitespace().collect()), "{name}");
        }
    }
    assert!(!scrape.contains("private-name"));
}

#[tokio::test]
async fn each_run_is_recorded_with_its_cause_and_outcome_and_counted_by_result() {
    let (site, tally) = (Site::new("record").await, Tally::default());
    let (cluster, pause) = (site.cluster(), Duration::from_millis(20));
    let maps = cluster.select::<ConfigMap>().namespace(&site.name).labels("test").informer().unwrap();
    let controller = Controller::from_fn("script", move |_, _| {
        let turn = tally.add("run");
        async move {
            match turn {
                1 => Err("é".repeat(600).into()),
                2 => panic!("on purpose"),
                3 => std::future::pending().await,
                4 => Ok(Action::RequeueAfter(Duration::ZERO)),
                5 => Ok(Action::RequeueAfter(pause)),
                6 => Err(Failure::terminal("hopeless")),
                _ => Ok(Action::Done),
            }
        }
    });
    let (manager, queue) = (site.manager(&cluster).build().unwrap(), controller.queue());
    manager.add(controller.reconciles(&maps).timeout(pause)).unwrap();
    let (diagnostics, key) = (manager.diagnostics(), Key::new(&site.name, "a"));
    let replica = Replica::ready(manager).await;
    let runs = async |count| {
        let recorded = || diagnostics.key(&key.to_string()).pop().filter(|it| it.runs.len() == count);
        eventually("the runs", || async { recorded() }).await.runs
    };
    site.create("a").await.unwrap();
    runs(6).await;
    queue.add(key.clone());
    let runs = runs(7).await;

    let story: Vec<_> = runs.iter().map(|run| (run.causes[0].to_string(), run.outcome.clone())).collect();
    let wanted = [
        (&*format!("configmaps {key} was added"), Outcome::Failed("é".repeat(512))),
        ("the last run failed", Outcome::Panicked),
        ("the last run failed", Outcome::TimedOut),
        ("the last run failed", Outcome::Requeued(Duration::ZERO)),
        ("the last run asked for another", Outcome::Requeued(pause)),
        ("the last run asked for another", Outcome::FailedForGood("hopeless".into())),
        ("the program queued it", Outcome::Done),
    ]
    .map(|(cause, outcome)| (cause.to_owned(), outcome));
    assert_eq!(story, wanted);
    assert!(runs[2].duration >= pause);

    let (_, scrape) = replica.get("/metrics").await;
    let counted: Vec<_> = scrape
        .lines()
        .filter_map(|it| it.strip_prefix("controller_runtime_"))
        .filter(|it| it.contains("_total"))
        .collect();
    let wanted = [
        r#"reconcile_errors_total{controller="script"} 4"#,
        r#"terminal_reconcile_errors_total{controller="script"} 1"#,
        r#"reconcile_panics_total{controller="script"} 1"#,
        r#"reconcile_timeouts_total{controller="script"} 1"#,
        r#"reconcile_total{controller="script",result="success"} 1"#,
        r#"reconcile_total{controller="script",result="error"} 4"#,
        r#"reconcile_total{controller="script",result="requeue"} 1"#,
        r#"reconcile_total{controller="script",result="requeue_after"} 1"#,
    ];
    assert_eq!(counted, wanted);
}

#[tokio::test]
async fn a_hot_loop_draws_a_warning_and_pushes_older_runs_out_of_the_record() {
    let (site, tally, logs) = (Site::new("hot").await, Tally::default(), Logs::capture());
    let controller = Controller::from_fn("spin", move |key: Key, _| {
        let again = key.name() == "hot" && tally.add("hot") < 1100;
        async move { Ok(if again { Action::RequeueAfter(Duration::ZERO) } else { Action::Done }) }
    });
    for name in ["calm", "hot"] {
        controller.queue().add(Key::cluster_scoped(name));
    }
    let manager = site.manager(&site.cluster()).build().unwrap();
    manager.add(controller.workers(1)).unwrap();
    let (diagnostics, replica) = (manager.diagnostics(), Replica::start(manager));
    eventually("every run", || async { diagnostics.controllers()[0].runs == 1101 }).await;
    assert_eq!((diagnostics.key("hot")[0].runs.len(), diagnostics.key("calm").len()), (1024, 0));

    let logs = logs.text();
    let warnings: Vec<_> = logs.lines().filter(|line| line.contains("a hot loop")).collect();
    assert!(
        warnings[0].contains("key=hot") && warnings[0].contains("the last run asked for another"),
        "{logs}"
    );
    assert_eq!(
        replica.count("trimtab_reconcile_hot_loops_total").await,
        i64::try_from(warnings.len()).unwrap()
    );
    assert!(warnings.len() <= 2, "{logs}");
}
