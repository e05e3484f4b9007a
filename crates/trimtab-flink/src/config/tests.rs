//! Layers, values, and the two files.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;

use super::{
    Conf,
    effective::{Effective, Start},
    file,
    memory::Process,
    options,
    schedule::Period,
    settings::Settings,
    values::{Bytes, Parse, join},
};
use crate::api::{Spec, Strings, Version};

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
            && written.iter().all(|(key, _)| !super::is_operators(key))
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
fn any_text_comes_back_from_a_list_and_from_the_yaml_file() {
    let mut random = fastrand::Rng::with_seed(1);
    let alphabet: Vec<_> = "ab ;,:#'\"\\\n\t[]{}&*é日\u{85}\u{2028}😀".chars().collect();
    for _ in 0..500 {
        let mut text =
            || (0..random.usize(..8)).map(|_| alphabet[random.usize(..alphabet.len())]).collect::<String>();
        let (items, value) = (vec![text(), text(), text()], format!("x{}", text()));
        assert_eq!(Vec::<String>::parse(&join(&items)).unwrap(), items);
        let (_, written) = file::write(
            Version(2, 0),
            &[("a.b", &*value)].into_iter().collect(),
            &BTreeMap::from([("a.b.c", items.clone())]),
        );
        assert!(written.is_ascii());
        assert_eq!(file::yaml(&written).unwrap(), json!({"a.b": value, "a.b.c": items}));
        // None of these may panic.
        let _ = (Vec::<Strings>::parse(&items[0]), Period::parse(&items[1]), Duration::parse(&items[2]));
    }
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
    assert_eq!(settings.unhonoured(), ["kubernetes.operator.colour"]);
}
