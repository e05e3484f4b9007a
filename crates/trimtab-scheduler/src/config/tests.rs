//! Each refusal and warning with its line, and what good files are read as.

use std::{fmt::Write as _, io::Write, time::Duration};

use flate2::{Compression, write::GzEncoder};
use k8s_openapi::ByteString;

use super::*;
use crate::amounts::Resource;

/// The warning that most files here draw, since they leave out the ACLs.
const PLACES_NOTHING: &str = "no pod can be placed";

/// A file with these lines in its partition. The line to be named ends in `#!`.
pub(super) fn partition(lines: &str) -> String {
    lines.lines().fold("partitions:\n- name: default\n".into(), |all, line| all + "  " + line + "\n")
}

pub(super) fn queues(lines: &str) -> String {
    partition(&format!("queues:\n{lines}"))
}

pub(super) fn rules(lines: &str) -> String {
    partition(&format!("queues: [{{name: leaf}}, {{name: up, parent: true}}]\nplacementrules:\n{lines}"))
}

#[track_caller]
pub(super) fn assert_names(problem: &Problem, text: &str, words: &str) {
    let line = text.lines().position(|line| line.ends_with("#!")).map(|index| index + 1);
    assert!(problem.line == line && problem.cause.contains(words), "{problem}\nwanted {words:?} in\n{text}");
}

#[track_caller]
fn refused(text: &str, words: &str) {
    assert_names(&Config::from_queue_text(text).expect_err(text), text, words);
}

#[track_caller]
pub(super) fn warned(text: &str, words: &str) {
    let mut warnings = Config::from_queue_text(text).unwrap().warnings;
    warnings.retain(|it| !it.cause.starts_with(PLACES_NOTHING));
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_names(&warnings[0], text, words);
}

#[track_caller]
pub(super) fn accepted(text: &str) -> Partition {
    let config = Config::from_queue_text(text).unwrap();
    assert!(config.warnings.iter().all(|it| it.cause.contains(PLACES_NOTHING)), "{:?}", config.warnings);
    config.partition
}

fn map(data: &[(&str, &str)]) -> ConfigMap {
    let data = data.iter().map(|&(key, value)| (key.into(), value.into()));
    ConfigMap { data: Some(data.collect()), ..ConfigMap::default() }
}

fn warnings_of(config: &Config) -> Vec<String> {
    config.warnings.iter().map(ToString::to_string).collect()
}

fn zipped(mut map: ConfigMap, key: &str, bytes: &[u8]) -> ConfigMap {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    map.binary_data.get_or_insert_default().insert(key.into(), ByteString(encoder.finish().unwrap()));
    map
}

#[test]
fn the_default_text_is_the_default_partition_and_so_is_a_file_that_says_nothing() {
    for text in [DEFAULT_QUEUE_TEXT, "", " \n", "# nothing\n", "---\n"] {
        assert_eq!(format!("{:?}", accepted(text)), format!("{:?}", Partition::default()));
    }
}

#[test]
fn every_field_is_read() {
    let read = accepted(&partition(
        "nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2.5}}
preemption: {enabled: false, quotapreemptionenabled: true}
usergroupresolver: {type: ''}
limits: [{limit: all, users: ['*'], maxapplications: 9}]
placementrules:
- {name: Tag, value: NameSpace, create: true, parent: {name: user}, filter: {type: deny, users: ['^a.*'], groups: [x]}}
queues:
- name: Batch
  submitacl: sue,bob dev
  adminacl: ' ops'
  maxapplications: 10
  resources: {guaranteed: {vcore: 500m}, max: {vcore: 2, nvidia.com/gpu: 0}}
  properties: {application.sort.policy: Fair, priority.offset: -5, preemption.policy: fence, preemption.delay: 1m}
  limits: [{users: [sue], groups: [dev], maxapplications: 9, maxresources: {vcore: 1}}]
  childtemplate: {maxapplications: 5, properties: {application.sort.priority: disabled}}
  queues: [{name: 007, maxapplications: 1}, {name: no, maxapplications: 10, queues: , limits: , resources: }]",
    ));
    assert_eq!(
        (read.node_order, read.preemption, read.quota_preemption),
        (NodeOrder::BinPacking, false, true)
    );
    assert_eq!(read.weights, [(Resource::Cpu, 2.5)]);
    let who = |user: &str, group: &str| Identity { user: user.into(), groups: vec![group.into()] };
    let [rule] = &read.rules[..] else { panic!() };
    assert_eq!((&rule.source, rule.create), (&Source::Tag("namespace".into()), true));
    assert_eq!(rule.parent.as_ref().unwrap().source, Source::User);
    let people = [who("al", "y"), who("bob", "x"), who("kim", "dev"), who("kim", "ops")];
    assert_eq!(people.each_ref().map(|it| rule.filter.lets_through(it)), [false, false, true, true]);
    assert_eq!((read.root.name.as_str(), read.root.limits[0].max_applications), ("root", Some(9)));

    let batch = &read.root.children[0];
    assert_eq!(
        (batch.name.as_str(), batch.is_parent, batch.terms.max_applications),
        ("batch", true, Some(10))
    );
    assert_eq!(people.each_ref().map(|it| batch.submit_acl.admits(it)), [false, true, true, false]);
    assert_eq!(people.each_ref().map(|it| batch.admin_acl.admits(it)), [false, false, false, true]);
    assert_eq!(batch.terms.guaranteed.0, [(Resource::Cpu, 500)].into());
    assert_eq!(batch.terms.max.0, [(Resource::Cpu, 2000), (Resource::named("nvidia.com/gpu"), 0)].into());
    let set = &batch.terms.properties;
    assert_eq!((set.application_order, set.priority_offset), (Some(ApplicationOrder::Fair), -5));
    assert_eq!(
        (set.preemption, set.preemption_delay),
        (PreemptionPolicy::Fence, Some(Duration::from_mins(1)))
    );
    assert_eq!(batch.limits[0].max.0, [(Resource::Cpu, 1000)].into());
    assert_eq!(batch.template.as_ref().unwrap().properties.priority_first, Some(false));
    assert_eq!(batch.children.iter().map(|it| &it.name).collect::<Vec<_>>(), ["007", "no"]);
}

#[test]
fn anchors_merge_keys_and_windows_text_are_read() {
    let text = queues(
        "- &a {name: a, resources: &r {max: {vcore: 1}}}\n- {<<: *a, name: b}\n- {name: c, resources: *r}",
    );
    let root = accepted(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).root;
    let read: Vec<_> =
        root.children.iter().map(|it| (it.name.as_str(), it.terms.max.get(&Resource::Cpu))).collect();
    assert_eq!(read, [("a", Some(1000)), ("b", Some(1000)), ("c", Some(1000))]);
}

#[test]
fn what_is_not_the_right_yaml_is_refused() {
    refused(&queues("- name: a\n  maxApplications: 1 #!"), "unknown field `maxApplications`");
    refused(&queues("- name: a\n  name: b #!"), "duplicate");
    refused(&queues("- name: a\n  submitacl: * #!"), "");
    refused(&queues("- name: a\n  queues: 3 #!"), "expected");
    refused(&queues("- name: a\n  parent: perhaps #!"), "bool");
    refused(&(queues("- name: a") + "---\npartitions: [] #!"), "one YAML document");
    refused("partitions: [] #!", "none named \"default\"");
    refused("partitions:\n- name: gpu #!\n  queues: [{name: a}]", "none named \"default\"");
    refused(&(queues("- name: a") + "- name: Default #!"), "two partitions");
    refused("partitions:\n- name: default #!", "no queues");
    refused(&partition("nodesortpolicy: {type: round} #!"), "not fair or binpacking");
    for weight in ["-1", ".nan", "inf", "heavy"] {
        refused(
            &partition(&format!("nodesortpolicy:\n  resourceweights: {{vcore: {weight}}} #!")),
            "not negative",
        );
    }
}

#[test]
fn a_queue_that_is_wrong_in_itself_is_refused() {
    refused(&queues("- name: a\n- parent: true #!"), "below root has no name");
    refused(&queues("- name: a.b #!"), "letters, digits");
    refused(&queues(&format!("- name: {} #!", "a".repeat(65))), "1 to 64");
    refused(&queues("- name: a\n- name: A #!"), "two queues named a");
    refused(&queues("- name: root\n  resources:\n    max: {vcore: 1} #!"), "root may not have resources");
    refused(&queues("- name: a\n  submitacl: sue bob dev #!"), "several spaces");
    refused(&queues("- name: a\n  maxapplications: -1 #!"), "whole number");
    let max =
        |pair: &str| queues(&format!("- name: a\n  resources:\n    max:\n      pods: 1\n      {pair} #!"));
    for pair in
        ["vcore: 1.5", "memory: 1e3", "memory: -1", "memory: 1K", "memory: 1GB", "memory: Gi", "memory:"]
    {
        refused(&max(pair), "of queue root.a");
    }
    refused(&max("memory: 5m"), "only vcore");
    refused(&max("memory: 8Ei"), "2^63-1");
    refused(&max("vcore: 9223372036854776"), "2^63-1");
    let above = "resources:\n      max: {vcore: 1}\n      guaranteed: {vcore: 1001m} #!";
    refused(&queues(&format!("-   name: a\n    {above}")), "guaranteed vcore 1001m, more than its max of 1");
    refused(&queues(&format!("- name: a\n  childtemplate:\n    {above}")), "the childtemplate of root.a");
}

#[test]
fn a_queue_that_does_not_fit_its_ancestors_is_refused() {
    let below = |top: &str, leaf: &str| {
        queues(&format!(
            "- {{name: a, {top}\n   queues: [{{name: b, maxapplications: 2, queues: [\n    {leaf}\n    ]}}]}}"
        ))
    };
    let (max, two) =
        ("resources: {max: {vcore: 3}},", "maxapplications: 2, resources: {guaranteed: {vcore: 2}}");
    refused(
        &below(max, "{name: c, resources: {max: {vcore: 4}}} #!"),
        "more than the 3 that root.a.b may use",
    );
    let pair = format!("{{name: c, {two}}}, {{name: d, {two}}}");
    refused(
        &below("resources: {guaranteed: {vcore: 3}}, #!", &pair),
        "vcore 4 in all, more than its guaranteed of 3",
    );
    let flat = queues(&format!("- {{name: a, {max} queues: [{pair}]}} #!"));
    refused(&flat, "more than its max of 3");
    refused(&below("", "{name: c} #!"), "needs a maxapplications of at most 2");
    refused(&below("", "{name: c, maxapplications: 3} #!"), "at most 2");
    accepted(&below("resources: {max: {vcore: 4}, guaranteed: {vcore: 4}},", &pair));
}

#[test]
fn limits_that_contradict_something_are_refused() {
    let limits = |lines: &str| {
        queues(&format!(
            "- name: top
  limits: [{{users: [sue], groups: [dev], maxapplications: 2}}, {{users: ['*'], maxresources: {{vcore: 1}}}}]
  queues:
  - name: mid
    queues:
    - name: a
      maxapplications: 5
      resources: {{max: {{vcore: 4}}}}
      limits:
      - {}",
            lines.replace('\n', "\n      - ")
        ))
    };
    refused(&limits("{maxapplications: 1} #!"), "names no users");
    refused(&limits("{users: [bob], maxapplications: 0} #!"), "is empty");
    refused(&limits("{users: [''], maxapplications: 1} #!"), "without a name");
    refused(&limits("{users: [bob], maxapplications: 6} #!"), "6 applications, more than the queue's own 5");
    refused(&limits("{users: [sue], maxresources: {vcore: 5}} #!"), "vcore 5, more than the queue's own 4");
    refused(&limits("{users: [sue], maxapplications: 3} #!"), "root.top allows user sue");
    refused(&limits("{groups: [dev], maxapplications: 3} #!"), "root.top allows group dev");
    refused(&limits("{users: [bob], maxresources: {vcore: 2}} #!"), "root.top allows user bob");
    let one = "maxapplications: 1";
    refused(&limits(&format!("{{users: [bob], {one}}}\n{{users: [bob], {one}}} #!")), "user bob twice");
    refused(&limits(&format!("{{users: ['*'], {one}}}\n{{users: [bob], {one}}} #!")), "after the wildcard");
    refused(&limits(&format!("{{groups: ['*'], {one}}} #!")), "no named group");
    accepted(&limits(&format!(
        "{{users: [sue], {one}, maxresources: {{vcore: 4}}}}\n{{groups: [sue, '*'], {one}}}"
    )));

    let both = |user| {
        partition(&format!(
            "limits: [{{users: [a], {one}}}]\nqueues: [{{name: root, limits: [{{users: [{user}], {one}}}]}}]"
        ))
    };
    assert_eq!(
        ["a", "b"].map(|user| Config::from_queue_text(&both(user)).unwrap().partition.root.limits.len()),
        [1, 2]
    );
}

#[test]
fn a_placement_rule_that_cannot_work_is_refused() {
    refused(&rules("- create: true #!"), "has no name");
    refused(&rules("- name: group #!"), "none of provided");
    refused(&rules("- name: fixed #!"), "needs a value");
    refused(&rules("- name: user\n  parent:\n    name: tag #!"), "needs a value");
    refused(&rules("- name: fixed\n  value: a..b #!"), "not a queue's name");
    refused(&rules("- name: fixed\n  value: root.a #!\n  parent: {name: user}"), "may not have a parent");
    refused(&rules("- name: user\n  filter: {type: permit} #!"), "allow or deny");
    refused(&rules("- name: user\n  filter: {users: ['a(']} #!"), "unclosed group");
}

#[test]
fn what_is_accepted_but_does_nothing_causes_a_warning() {
    warned(&queues("- name: a\n  resources: {max: {cpu: 1}} #!"), "write vcore");
    warned(&queues("- name: a\n  properties: {application.sort.policy: lifo} #!"), "none of fifo, fair");
    warned(&queues("- name: a\n  properties: {priority.offset: 2147483648} #!"), "32-bit");
    warned(&queues("- name: a\n  properties: {preemption.delay: 0s} #!"), "positive duration");
    warned(&queues("- name: a\n  properties: {application.unschedasks.backoff: 3} #!"), "no effect");
    warned(&queues("- name: a\n  properties: {colour: red} #!"), "not a known property");
    warned(&queues("- name: a\n  submitacl: sue, bob #!"), "are groups");
    warned(&queues("- name: a\n  submitacl: sue,* #!"), "write it alone");
    warned(&queues("- name: a #!\n  childtemplate: {maxapplications: 1}"), "parent: true");
    warned(&queues("- name: a\n- name: root #!"), "root.root");
    warned(&(queues("- name: a") + "- name: gpu #!\n  queues: []"), "is not used");
    warned(&partition("usergroupresolver: {type: ldap} #!\nqueues: []"), "groups come from the request");
    warned(&rules("- {name: tag, value: team} #!"), "no application has");
}

#[test]
fn every_size_has_a_limit() {
    let nested = |levels: usize, open: &str, close: &str| open.repeat(levels) + &close.repeat(levels);
    let deep = |levels| partition(&format!("queues: [{}] #!", nested(levels, "{name: a, queues: [", "]}")));
    accepted(&deep(MAX_DEPTH - 1));
    refused(&deep(MAX_DEPTH), "more than 32 levels");
    refused(&deep(100), "too complex");
    let chain = |levels| rules(&format!("- {} #!", nested(levels, "{name: user, parent: ", "}")));
    accepted(&chain(8));
    refused(&chain(9), "at most 8 deep");
    refused(&chain(200), "too complex");
    refused(&rules(&("- name: user\n".repeat(1000) + "- name: user #!")), "more than 1000");
    refused(&rules("- {name: user, filter: {users: ['(a{1000}){1000}']}} #!"), "size limit");
    refused(
        &rules(&format!("- {{name: user, filter: {{users: [{}]}}}} #!", "a+".repeat(2049))),
        "4096 bytes",
    );
    refused(&" ".repeat((8 << 20) + 1), "at most 8 MiB");
    let many = (1..20_000).fold(String::new(), |all, index| all + "- name: q" + &index.to_string() + "\n");
    refused(&queues(&(many + "- name: last #!")), "more than 20000 queues");

    let mut bomb = format!("- &q0 {{name: {}}}\n", "a".repeat(60_000));
    for level in 1..10 {
        writeln!(bomb, "- &q{level} {{name: a, queues: [{}]}}", format!("*q{}, ", level - 1).repeat(9))
            .unwrap();
    }
    let cause = Config::from_queue_text(&queues(&bomb)).unwrap_err().cause;
    assert!(cause.contains("too large"), "{cause}");
    let large = zipped(map(&[]), "queues.yaml.gz", &vec![b' '; (8 << 20) + 1]);
    assert!(Config::from_maps(None, Some(&large)).unwrap_err().cause.contains("gunzips to more than 8 MiB"));
}

#[test]
fn the_second_map_wins_key_by_key_and_a_zipped_key_beats_a_plain_one() {
    let named = |name: &str| queues(&format!("- {{name: {name}, submitacl: sue}}"));
    let defaults =
        map(&[("service.clusterId", "one"), ("kubernetes.qps", "5"), ("queues.yaml", &named("first"))]);
    let configs = map(&[("service.clusterId", "two"), ("service.volumeBindTimeout", "90s\n")]);
    let config = Config::from_maps(Some(&defaults), Some(&configs)).unwrap();
    let Settings { cluster_id, qps, volume_bind_timeout, .. } = config.settings;
    assert_eq!((cluster_id.as_str(), qps, volume_bind_timeout.as_secs()), ("two", 5, 90));
    assert_eq!((config.queue_text, config.warnings), (named("first"), vec![]));

    let configs = map(&[("service.policyGroup", "other"), ("other.yaml", &named("plain"))]);
    let configs = zipped(configs, "other.yaml.gz", named("zipped").as_bytes());
    let config = Config::from_maps(Some(&defaults), Some(&configs)).unwrap();
    assert_eq!(config.partition.root.children[0].name, "zipped");
    let unread =
        "ConfigMap yunikorn-defaults, key queues.yaml: it is not read: the queues are under other.yaml";
    assert_eq!(warnings_of(&config), [unread]);
}

#[test]
fn a_mistake_in_a_map_names_the_map_the_key_and_the_line() {
    let error = |map: ConfigMap| Config::from_maps(None, Some(&map)).unwrap_err().to_string();
    assert_eq!(
        error(map(&[("queues.yaml", &queues("- name: \"a\\nb\""))])),
        r#"ConfigMap yunikorn-configs, key queues.yaml, line 4: the queue name "a\nb" is not 1 to 64 letters, digits and _:#/@-"#
    );
    let bad = [
        ("service.enableConfigHotRefresh", "maybe"),
        ("service.volumeBindTimeout", "10"),
        ("service.placeholderRunAsUser", "-1"),
        ("kubernetes.qps", "0"),
        ("admissionController.filtering.bypassNamespaces", "a,("),
        ("admissionController.accessControl.externalUsers", &"a,".repeat(257)),
    ];
    for (key, value) in bad {
        assert!(error(map(&[(key, value)])).starts_with(&format!("ConfigMap yunikorn-configs, key {key}: ")));
    }
    assert!(
        error(zipped(map(&[]), "queues.yaml.gz", b"\xff"))
            .ends_with("queues.yaml.gz: what it gunzips to is not UTF-8 text")
    );
    let binary = |key: &str| ConfigMap {
        binary_data: Some([(key.into(), ByteString(b"plain, but long enough".into()))].into()),
        ..map(&[("log.level", "DEBUG"), ("service.clusterID", "x")])
    };
    assert!(error(binary("queues.yaml.gz")).contains("cannot be gunzipped"));
    let warnings = warnings_of(&Config::from_maps(None, Some(&binary("queues.yaml"))).unwrap());
    let words = ["--log-level", "not a known key", "must end in .gz"];
    assert!(
        warnings.len() == 3 && warnings.iter().zip(words).all(|(it, words)| it.contains(words)),
        "{warnings:?}"
    );
}

#[test]
fn the_regular_expressions_of_all_rules_are_counted_before_any_is_compiled() {
    let broken = "- {name: user, filter: {users: ['('], groups: ['(']}}\n".repeat(128);
    refused(
        &rules(&format!("{broken}- {{name: user, filter: {{users: [a+]}}}} #!")),
        "more than 256 regular",
    );
}

#[test]
fn indentation_by_no_break_spaces_is_named() {
    refused("partitions:\n- name: default\n\u{a0}\u{a0}queues: [] #!", "no-break space");
}

#[test]
fn a_file_by_which_no_pod_can_be_placed_causes_a_warning() {
    let is_warned = |lines: &str| {
        let warnings = warnings_of(&Config::from_queue_text(&partition(lines)).unwrap());
        warnings.iter().any(|it| it.starts_with("line 2: no pod can be placed"))
    };
    let (root, leaf) = ("queues: [{name: root, submitacl: '*'}]", "queues: [{name: a, submitacl: sue}]");
    let hopeless = [
        root.into(),
        format!("{root}\nplacementrules: [{{name: user}}]"),
        "queues: []".into(),
        "queues: [{name: a}]".into(),
        "queues: [{name: root}]\nplacementrules: [{name: user, create: true}]".into(),
        format!("{leaf}\nplacementrules: [{{name: fixed, value: b}}]"),
        format!("{leaf}\nplacementrules: [{{name: tag, value: team}}]"),
        format!("{leaf}\nplacementrules: [{{name: provided, filter: {{type: deny}}}}]"),
        "queues: [{name: a, submitacl: sue}, {name: b}]\nplacementrules: [{name: fixed, value: b}]".into(),
    ];
    for lines in hopeless {
        assert!(is_warned(&lines), "{lines}");
    }
    let usable = [
        leaf.into(),
        format!("{root}\nplacementrules: [{{name: user, create: true}}]"),
        format!("{root}\nplacementrules: [{{name: fixed, value: a.b, create: true}}]"),
        "queues: [{name: p, adminacl: ' ops', queues: [{name: a}]}]".into(),
        "queues: [{name: default, submitacl: '*'}]\nplacementrules: [{name: tag, value: team}]".into(),
    ];
    for lines in usable {
        assert!(!is_warned(&lines), "{lines}");
    }
}

#[test]
fn resource_weights_have_a_limit() {
    let weights: Vec<_> = (0..257).map(|at| format!("a.io/r{at}: 1")).collect();
    let policy = format!("nodesortpolicy: {{resourceweights: {{{}}}}} #!", weights.join(", "));
    refused(&partition(&format!("{policy}\nqueues: [{{name: a}}]")), "more than 256 resources");
}

#[test]
fn identity_matters_only_where_a_rule_an_acl_or_a_limit_tells_users_apart() {
    let matters = |lines: &str| accepted(&partition(lines)).depends_on_identity();
    let open = "queues: [{name: root, submitacl: '*', queues: [{name: a, submitacl: sue}]}]";
    assert!(!Partition::default().depends_on_identity() && !matters(open));
    for more in [
        "limits: [{users: ['*'], maxapplications: 1}]",
        "placementrules: [{name: provided, parent: {name: user}}]",
        "placementrules: [{name: provided, filter: {type: deny, groups: [guests]}}]",
    ] {
        assert!(matters(&format!("{open}\n{more}")), "{more}");
    }
    assert!(matters("queues: [{name: a, submitacl: '*'}, {name: b, adminacl: ' ops'}]"));
}

#[test]
fn the_source_has_the_keys_that_count_and_reads_as_the_same_configuration() {
    let file = queues("- {name: zipped, submitacl: '*'}");
    let defaults = map(&[("kubernetes.qps", "5"), ("kubernetes.burst", "6"), ("queues.yaml", "overruled")]);
    let configs =
        zipped(map(&[("kubernetes.qps", "7"), ("log.level", "1")]), "queues.yaml.gz", file.as_bytes());
    let config = Config::from_maps(Some(&defaults), Some(&configs)).unwrap();
    let expected =
        zipped(map(&[("kubernetes.qps", "7"), ("kubernetes.burst", "6")]), "queues.yaml.gz", file.as_bytes());
    assert_eq!(config.source, expected);
    let again = Config::from_maps(None, Some(&config.source)).unwrap();
    assert_eq!(
        (again.settings.qps, again.settings.burst, again.queue_text, again.source),
        (7, 6, file, expected)
    );
}
