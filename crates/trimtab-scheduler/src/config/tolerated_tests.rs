//! The mistakes that are refused in a new file, and with which a stored file still loads.

use super::{
    Config,
    tests::{accepted, assert_names, partition, queues, rules, warned},
};

#[track_caller]
fn tolerated(text: &str, words: &str) {
    let config = Config::from_queue_text(text).unwrap();
    let [problem] = config.tolerated().collect::<Vec<_>>()[..] else { panic!("{:?}", config.warnings) };
    assert_names(problem, text, words);
}

#[test]
fn a_chain_of_rules_whose_fixed_part_leads_nowhere() {
    let below = |name: &str, parent: &str| {
        rules(&format!("- {{{name}, parent: {{name: fixed, value: {parent}}}}} #!"))
    };
    tolerated(&rules("- {name: fixed, value: absent} #!"), "does not exist");
    tolerated(&rules("- {name: fixed, value: root.up} #!"), "not a leaf");
    tolerated(&rules("- {name: fixed, value: root.leaf.a, create: true} #!"), "below a leaf");
    tolerated(&below("name: fixed, value: night", "up"), "root.up.night does not exist");
    tolerated(&below("name: user, create: true", "root.leaf"), "root.leaf is a leaf");
    tolerated(&below("name: user", "absent"), "root.absent does not exist");
    accepted(&below("name: fixed, value: night, create: true", "up"));
    accepted(&below("name: user", "root.up"));
    accepted(&rules("- {name: fixed, value: night, parent: {name: user}}"));
}

#[test]
fn a_name_that_no_user_or_group_can_have() {
    let limit = |who: &str| queues(&format!("- name: a\n  limits: [{{{who}, maxapplications: 1}}] #!"));
    let filter = |who: &str| rules(&format!("- {{name: user, filter: {{{who}}}}} #!"));
    for who in ["users: [ann ben]", "users: [7up]", "groups: [dev@home]", "groups: ['dev ']"] {
        tolerated(&limit(who), "'s name");
        tolerated(&filter(who), "'s name");
    }
    for who in [
        "users: ['system:serviceaccount:a:b', 'host$', 'https://id.example.com#7']",
        "groups: [dev@example.com]",
        "groups: [0a1b2c3d-0000-4000-8000-123456789abc]",
    ] {
        accepted(&limit(who));
        accepted(&filter(who));
    }
    let longer = filter("users: [ann ben, cat]");
    warned(&longer, "\"ann ben\" is not");
    assert_eq!(Config::from_queue_text(&longer).unwrap().tolerated().count(), 0);
}

#[test]
fn a_limit_that_does_not_fit_those_around_it() {
    let nested = |top: &str, own: &str| {
        queues(&format!("- name: a\n  limits: [{top}]\n  queues:\n  - name: b\n    limits: [{own}] #!"))
    };
    let sue = "{users: [sue], maxapplications: 2}";
    tolerated(&nested(sue, "{users: [sue], maxresources: {vcore: 1}}"), "needs a maxapplications of at most");
    tolerated(&nested("", "{users: [sue], maxresources: {vcore: 0}}"), "only zeros");
    accepted(&nested("", "{users: [sue], maxresources: {nvidia.com/gpu: 0, pods: 100}}"));
    let pool = "{groups: [dev, '*'], maxapplications: 2}";
    tolerated(&nested(pool, "{groups: [ops], maxapplications: 3}"), "root.a allows group ops");
    let differing = format!("limits: [{sue}]\nqueues: [{{name: root, limits: [{pool}]}}] #!");
    tolerated(&partition(&differing), "differ from those of the partition");

    // Whoever is named further up is not held to a nearer wildcard.
    let anyone = nested("{users: ['*'], maxapplications: 1}", sue);
    accepted(&format!("{anyone}  limits: [{sue}]\n"));
}

#[test]
fn any_mistake_in_a_partition_that_is_not_used() {
    tolerated(&(queues("- name: a") + "- name: gpu\n  queues: [{name: a.b}] #!"), "letters, digits");
}
