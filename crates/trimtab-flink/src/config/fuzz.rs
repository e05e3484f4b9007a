//! Any text is a value or an error, and what we write for Flink reads back.

use std::{collections::BTreeMap, time::Duration};

use proptest::{collection::vec, prelude::*};
use serde_json::json;

use super::{
    Conf, file,
    memory::Process,
    options,
    schedule::{Period, Spans},
    settings::Settings,
    values::{Bytes, Parse, join},
};
use crate::api::Version;

/// The characters that mean something to YAML or to Flink's lists.
const AWKWARD: &str = r#"[ab ;,:#'"\\\n\t\[\]{}&*é日\u{85}\u{a0}\u{2028}😀]{0,8}"#;
const AMOUNT: &str = r"(P|PT|-)?[0-9]{0,21}(\.[0-9]{0,3})? ?(|[kmgtKSMH]b?|ms|µs|min|days|Gi|e[0-9]{1,3})";
const CRON_FIELD: &str =
    r"\*|\*|\?|(\*|[1-7]|[0-9]{1,2}|[0-9]{4,11}|MON|feb)([-/,#]([0-7]|[0-9]{1,11}|L|FRI)){0,2}";

fn cron() -> impl Strategy<Value = String> {
    vec(prop_oneof![3 => Just("*".to_owned()), 1 => CRON_FIELD], 5..8).prop_map(|it| it.join(" "))
}

fn value() -> impl Strategy<Value = String> {
    prop_oneof![AWKWARD, AMOUNT, cron(), r#"[\[{]([a1\[\]{},:'" ]|&a |\*a|: ){0,12}"#, ".{0,12}"]
}

/// Lines of a file: known keys with any value, and pieces of YAML.
fn lines() -> impl Strategy<Value = String> {
    let key = prop::sample::select(options::known().map(|it| it.0).collect::<Vec<_>>());
    let scope =
        r"(kubernetes\.operator\.default-configuration\.(namespace\.n|flink-version\.v[0-9_+]{0,5})\.)?";
    let entry = (scope, key, value()).prop_map(|(scope, key, value)| format!("{scope}{key}: {value}"));
    let piece = r"[ \t]{0,3}(a:|a\.b: 1|- c|---|#|<<: \*x|b: &x|c: \||\? |!!binary |\u{a0}){0,2}";
    vec((prop_oneof![entry, piece], "\n|\r\n|\r"), 0..5)
        .prop_map(|lines| lines.into_iter().flat_map(<[String; 2]>::from).collect())
}

proptest! {
    #[test]
    fn no_error_repeats_the_value(text in value()) {
        let secret = format!("{text}hunter2");
        for (key, _, check) in options::known() {
            drop(check(&text));
            prop_assert!(check(&secret).err().is_none_or(|cause| !cause.contains("hunter2")), "{}", key);
        }
    }

    #[test]
    fn a_size_or_time_reads_back_in_its_smallest_unit(text in AMOUNT) {
        if let Some(size) = Bytes::of_field(&text) {
            prop_assert_eq!(Bytes::parse(&format!("{}b", size.0)), Ok(size));
        }
        if let Ok(time) = Duration::parse(&text) {
            prop_assert_eq!(Duration::parse(&format!("{} ns", time.as_nanos())), Ok(time));
        }
    }

    #[test]
    fn a_schedule_is_next_due_later_and_within_its_own_span(text in cron(), last in 0..5_000_000_000_000_i64) {
        if let Some(next) = Period::parse(&text).ok().and_then(|it| it.next(last)) {
            prop_assert!(next > last);
            prop_assert!(Spans::parse(&text).unwrap().contain(next));
        }
    }

    #[test]
    fn a_process_has_at_least_the_memory_of_its_heap(parts in vec(AMOUNT, 5), heap in 0..1_u64 << 53) {
        let keys = ["managed.size", "network.fraction", "network.max", "jvm-overhead.fraction", "jvm-overhead.min"];
        let mut conf: Conf = keys.map(|key| Process::TaskManager.memory_key(key)).into_iter().zip(parts).collect();
        conf.set("taskmanager.memory.task.heap.size", heap);
        prop_assert!(Process::TaskManager.memory(&conf).is_none_or(|total| total.0 > heap));
    }

    #[test]
    fn a_file_is_refused_or_gives_settings_that_can_be_used(text in lines(), failures: u32) {
        for name in [file::YAML, file::LINES] {
            match file::read(name, &text).and_then(|conf| Settings::new(&conf)) {
                Ok(settings) => {
                    drop((settings.unsupported_keys(), settings.retry_delay(failures)));
                    prop_assert_eq!(options::first_malformed(&settings.defaults("n", Version(1, 20))), None);
                }
                Err(cause) => prop_assert!(!cause.is_empty()),
            }
        }
    }

    #[test]
    fn any_text_comes_back_from_a_list_and_from_either_file(items in vec(AWKWARD, 1..4), rest in AWKWARD) {
        prop_assert_eq!(&Vec::<String>::parse(&join(&items)).unwrap(), &items);

        let value = format!("x{rest}");
        let conf: Conf = [("a.b", &*value)].into_iter().collect();
        let (_, written) = file::write(Version(2, 0), &conf, &BTreeMap::from([("a.b.c", items.clone())]));
        prop_assert!(written.is_ascii());
        prop_assert_eq!(file::yaml(&written).unwrap(), json!({"a.b": value, "a.b.c": items}));

        if file::lost_in_lines(&value).is_none() {
            let (name, written) = file::write(Version(1, 20), &conf, &BTreeMap::new());
            let read = file::read(name, &written).unwrap();
            prop_assert_eq!(read.text("a.b"), conf.text("a.b"));
        }
    }
}
