//! Layers, values, and the two files.

use std::time::Duration;

use serde_json::json;

use super::{
    Conf,
    effective::{Effective, Start},
    file,
    memory::Process,
    options,
    schedule::{Period, Spans},
    settings::Settings,
    values::{Bytes, Parse},
};
use crate::api::{Spec, Strings};

fn conf(lines: &str) -> Conf {
    file::read(file::LINES, lines).unwrap()
}

#[test]
fn every_default_is_a_value_of_its_type() {
    for (key, default, check) in options::known() {
        assert_eq!(check(default), Ok(()), "{key}");
    }
}

#[test]
fn later_layers_win_in_either_spelling() {
    let file = conf(
        "a: file\nb: file\nc: file\nd: file\ne: file\nexecution.checkpointing.dir: file\nexecution.state-recovery.path: stale\n\
         kubernetes.operator.default-configuration.namespace.n.b: namespace\n\
         kubernetes.operator.default-configuration.namespace.n.c: namespace\n\
         kubernetes.operator.default-configuration.flink-version.v1_18+.c: older\n\
         kubernetes.operator.default-configuration.flink-version.v1_19+.c: range\n\
         kubernetes.operator.default-configuration.flink-version.v2_0+.c: newer\n\
         kubernetes.operator.default-configuration.flink-version.v1_20+.d: range\n\
         kubernetes.operator.default-configuration.flink-version.v1_20.d: exact",
    );
    let own = json!({"e": ["x", 1], "state": {"checkpoints.dir": "spec"}, "kubernetes.operator.job.autoscaler.enabled": true});
    let spec: Spec =
        serde_json::from_value(json!({"flinkVersion": "v1_20", "flinkConfiguration": own, "job": {}}))
            .unwrap();
    let effective = Effective::of_cluster(&Settings::new(&file).unwrap(), "n", "a", &spec);
    assert!(effective.get(options::AUTOSCALING));
    let (written, _) = effective.to_start(&spec, &Start::default());
    let values =
        ["a", "b", "c", "d", "e", "execution.checkpointing.dir"].map(|key| written.text(key).unwrap());
    assert_eq!(values, ["file", "namespace", "range", "exact", "x;1", "spec"]);
    assert!(
        written.text(options::RESTORE_PATH).is_none()
            && written.iter().all(|(key, _)| !super::is_operator_key(key))
    );
}

#[test]
fn sizes_and_times_are_read_as_flink_reads_them() {
    let sizes =
        ["2048m", "2 gb", "2Gi", "2147483648", "1.5Gi"].map(|text| Bytes::of_field(text).unwrap().0 >> 20);
    assert_eq!(sizes, [2048, 2048, 2048, 2048, 1536]);
    assert_eq!(["", "much", "-1", "99999999t"].map(Bytes::of_field), [None; 4]);
    let times = ["1500", "5 min", "1m", "1 D", "PT2S", "-1 min"]
        .map(|text| Duration::parse(text).unwrap().as_millis());
    assert_eq!(times, [1500, 300_000, 60_000, 86_400_000, 2000, 0]);
    assert_eq!(Period::parse("0 30 3 * * ?").unwrap().next(0), Some(12_600_000));

    let total = |process: Process, lines| process.memory(&conf(lines)).unwrap().0 >> 20;
    assert_eq!(total(Process::JobManager, "jobmanager.memory.heap.size: 1024m"), 1024 + 128 + 256 + 192);
    assert_eq!(total(Process::TaskManager, "taskmanager.memory.flink.size: 3344m"), 4000);
}

#[test]
fn a_map_may_quote_its_entries_and_their_values() {
    let map = Strings::parse(r#"a:1, "b:'x:y,z'", c:"#).unwrap();
    assert_eq!(json!(map), json!({"a": "1", "b": "x:y,z", "c": ""}));
}

#[test]
fn retries_grow_and_then_fall_back_to_the_usual_interval() {
    let settings =
        Settings::new(&conf("kubernetes.operator.retry.max.interval: 20 s\nkubernetes.operator.colour: red"))
            .unwrap();
    assert_eq!(
        [0, 1, 14, 15, u32::MAX].map(|failures| settings.retry_delay(failures).as_millis()),
        [5000, 7500, 20_000, 60_000, 60_000]
    );
    assert_eq!(settings.unsupported_keys(), ["kubernetes.operator.colour"]);
}

#[test]
fn a_file_that_was_pasted_or_typed_amiss_is_refused_with_the_cause() {
    for (name, text, cause) in [
        (file::YAML, "state:\r\n\u{a0}\u{a0}backend: rocksdb", "line 2 has a no-break space"),
        (file::YAML, "state:\r  backend:\u{a0}rocksdb", "line 2 has a no-break space"),
        (file::LINES, "a.b:\u{a0}c", "line 1 has a no-break space"),
        (file::YAML, "state:\n\tbackend: rocksdb", "line 2 is indented with a tab"),
        (file::YAML, "a: b\n\tc: d", "line 2 is indented with a tab"),
        (file::LINES, "taskmanager.numberOfTaskSlots: \"2\"", "its quotes are read as part of it"),
    ] {
        let error = file::read(name, text).and_then(|conf| Settings::new(&conf)).err().unwrap();
        assert!(error.contains(cause), "{text:?}: {error}");
    }
    let french = file::read(file::YAML, "# Note\u{a0}: oui\na: \"b\u{a0}: c\"").unwrap();
    assert_eq!(french.text("a"), Some("b\u{a0}: c"));
}

#[test]
fn a_long_key_is_not_repeated_for_each_key_below_it() {
    let keys = |count: usize| (0..count).map(|it| (it.to_string(), 1)).collect::<serde_json::Value>();
    let long = Conf::flatten(&json!({ "k".repeat(100_000): keys(1000) }));
    assert_eq!(long.iter().count(), 1);
    assert!(long.excess(2000).unwrap().contains("more than 512 bytes"));
    assert_eq!(Conf::flatten(&json!({ "k".repeat(508): keys(1000) })).excess(1000), None);

    let many = keys(20_000);
    assert_eq!(Conf::flatten(&many).iter().count(), 10_001);
    assert_eq!(file::read(file::YAML, &many.to_string()).unwrap_err(), "it has more than 10000 keys");
}

#[test]
fn a_short_text_does_not_stand_for_a_huge_value() {
    let aliases = format!("[&a {}, {}]", "x".repeat(10_000), "*a,".repeat(500));
    assert!(Vec::<String>::parse(&aliases).unwrap().concat().len() <= aliases.len());
    assert!(file::read(file::YAML, &format!("a: {aliases}")).unwrap_err().contains("expanded too far"));
    let spans = |count| Spans::parse(&"* * * * * ?;".repeat(count)).map(drop);
    assert_eq!(spans(100), Ok(()));
    assert!(spans(101).unwrap_err().contains("at most 100"));
}

#[test]
fn the_deepest_nesting_fits_the_stack_of_a_usual_thread() {
    let nested = |depth| file::read(file::YAML, &format!("{}1{}", "{a: ".repeat(depth), "}".repeat(depth)));
    assert_eq!(nested(64).unwrap().iter().count(), 1);
    assert!(nested(65).unwrap_err().contains("too far"));
}

fn application(change: &serde_json::Value) -> Conf {
    let spec = json!({
        "flinkVersion": "v2_2", "job": {"upgradeMode": "savepoint"},
        "flinkConfiguration": {"state.checkpoints.dir": "s3://b/c/"},
    });
    let spec: Spec = serde_json::from_value(flink_rig::with(spec, change.clone())).unwrap();
    let start = Start { unique: 10, ..Start::default() };
    Effective::of_cluster(&Settings::default(), "n", "a", &spec).to_start(&spec, &start).0
}

#[test]
fn a_stateful_native_job_gets_checkpoints_and_ha_unless_it_says_otherwise() {
    let keys = |keys| json!({"flinkConfiguration": keys});
    let cases = [
        (json!({}), "kubernetes, s3://b/c/ha/n, 5 min"),
        (keys(json!({"high-availability.storageDir": "s3://h"})), "kubernetes, s3://h, 5 min"),
        (keys(json!({"high-availability": "NONE", "execution.checkpointing.interval": "1s"})), "NONE, -, 1s"),
        (json!({"mode": "standalone"}), "-, -, 5 min"),
        (json!({"job": {"upgradeMode": "stateless"}}), "-, -, -"),
        (keys(json!({"execution.runtime-mode": "BATCH"})), "-, -, -"),
    ];
    for (change, expected) in cases {
        let conf = application(&change);
        let keys = ["high-availability", "high-availability.storageDir", options::CHECKPOINT_INTERVAL.key];
        assert_eq!(keys.map(|key| conf.text(key).unwrap_or("-")).join(", "), expected);
    }
    let oldest = application(&json!({"flinkVersion": "v1_15"})).to_json();
    assert!(oldest["high-availability"].as_str().unwrap().ends_with(".KubernetesHaServicesFactory"));
}

#[test]
fn each_start_has_result_stores_of_its_own() {
    let ha = json!({"high-availability.type": "kubernetes", "high-availability.storageDir": "s3://h/"});
    let conf = application(&json!({"flinkVersion": "v2_3", "flinkConfiguration": ha}));
    for store in ["job-result-store", "application-result-store"] {
        assert_eq!(
            conf.under(store).to_json(),
            json!({".storage-path": format!("s3://h/{store}/a/{:032x}", 10), ".delete-on-commit": "false"})
        );
    }
}

#[test]
fn older_spellings_are_read_and_draw_no_warning() {
    let older = conf(
        "kubernetes.operator.reconciler.max.parallelism: 7\n\
        kubernetes.operator.observer.flink.client.timeout: 1 s\n\
        kubernetes.operator.reconciler.flink.cancel.job.timeout: 2 s\n\
        kubernetes.operator.reconciler.flink.cluster.shutdown.timeout: 3 s\n\
        kubernetes.operator.observer.savepoint.trigger.grace-period: 4 s\n\
        kubernetes.operator.job.autoscaler.scale-up.grace-period: 5 s\n\
        kubernetes.operator.reconciler.jm-deployment-recovery.enabled: false\n\
        kubernetes.operator.session.block-on-unmanaged-jobs: false\n\
        kubernetes.operator.config.cache.size: 10",
    );
    let settings = Settings::new(&older).unwrap();
    let times = [
        options::CLIENT_TIMEOUT,
        options::CANCEL_TIMEOUT,
        options::CLEANUP_TIMEOUT,
        options::SAVEPOINT_GRACE,
        options::SCALE_DOWN_INTERVAL,
    ];
    assert_eq!(times.map(|it| settings.get(it).as_secs()), [1, 2, 3, 4, 5]);
    assert_eq!([options::RECOVERY, options::BLOCK_ON_UNMANAGED_JOBS].map(|it| settings.get(it)), [false; 2]);
    assert_eq!((settings.get(options::PARALLELISM), settings.unsupported_keys()), (7, Vec::new()));
}

#[test]
fn a_resource_cannot_keep_more_snapshots_than_the_operators_thresholds() {
    let history = |keys| json!({"kubernetes.operator.savepoint.history.max": keys});
    let settings =
        Settings::new(&Conf::flatten(&history(json!({"count.threshold": 5, "age.threshold": "2 h"}))))
            .unwrap();
    let kept = |count: u32, age: &str| {
        let keys = json!({"count": count, "age": age, "count.threshold": 1000});
        let spec = Spec { flink_configuration: history(keys), ..Spec::default() };
        let conf = Effective::of_cluster(&settings, "n", "a", &spec);
        (conf.get(options::HISTORY_COUNT), conf.get(options::HISTORY_AGE))
    };
    assert_eq!(
        [kept(50, "1 d"), kept(3, "1 h")],
        [(5, Duration::from_hours(2)), (3, Duration::from_hours(1))]
    );
}

#[test]
fn a_resource_cannot_set_the_keys_of_the_process() {
    let keys =
        json!({"kubernetes.operator": {"exception.stacktrace.enabled": true, "job.restart.failed": true}});
    let spec = Spec { flink_configuration: keys, ..Spec::default() };
    let conf = Effective::of_cluster(&Settings::default(), "n", "a", &spec);
    assert_eq!([options::ERROR_TRACE, options::RESTART_FAILED].map(|it| conf.get(it)), [false, true]);
}
