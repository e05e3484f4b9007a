//! The whole answer, as JSON and as text. No I/O.

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use trimtab::Quantity;
use trimtab_api::{limit::Limit, usage::NamespaceUsage};
use trimtab_console::{
    reader::{Forbidden, Gaps},
    text::{age, span},
    why::{Finding, Hold, Target, Warning},
};

use super::{
    history::{History, NamedRun},
    waiting::add_wait,
};
use crate::terminal::text::Columns;

/// How many of each the text shows. JSON has them all.
const MAX_USERS: usize = 8;
const MAX_WORKLOADS: usize = 4;
const MAX_LISTED: usize = 8;

#[derive(Serialize)]
pub struct Answer {
    kind: String,
    namespace: Option<String>,
    name: String,
    held: bool,
    summary: String,
    #[serde(flatten)]
    finding: Finding,
    warnings: Vec<Warning>,
    controller: Option<History>,
    #[serde(flatten)]
    gaps: Gaps,
}

/// Lines under their labels. One without a label continues the one before.
#[derive(Default)]
pub struct Rows(Vec<[String; 2]>);

impl Rows {
    pub fn add(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
        let labels = [format!("{label}:")].into_iter().chain(std::iter::repeat(String::new()));
        self.0.extend(labels.zip(lines).map(Into::into));
    }

    fn gap(&mut self) {
        if self.0.last().is_none_or(|row| !row[1].is_empty()) {
            self.0.push(Default::default());
        }
    }
}

impl Answer {
    pub fn new(
        target: &Target,
        finding: Finding,
        saw_everything: bool,
        warnings: Vec<Warning>,
        controller: Option<History>,
        gaps: Gaps,
    ) -> Self {
        let summary = summary(target, finding.holds.first(), saw_everything);
        Self {
            kind: target.kind().into(),
            namespace: target.key.namespace().map(Into::into),
            name: target.key.name().into(),
            held: !finding.holds.is_empty(),
            summary,
            finding,
            warnings,
            controller,
            gaps,
        }
    }

    pub fn lines(&self, now: Timestamp) -> Vec<String> {
        let mut rows = Rows::default();
        rows.gap();
        rows.add("State", [self.finding.state.clone()]);
        for hold in &self.finding.holds {
            rows.gap();
            add_hold(&mut rows, hold, now);
        }
        rows.gap();
        let warning = |it: &Warning| {
            format!("{} ago, {} on {}: {}", age(it.last_seen, now), it.reason, it.object, it.message)
        };
        rows.add("Warnings", self.warnings.iter().map(warning));
        rows.gap();
        if let Some(history) = &self.controller {
            add_history(&mut rows, history, now);
        }
        rows.gap();
        let forbidden = self.gaps.forbidden.iter().map(|Forbidden { what, kind }| {
            let hides_history = kind == "Lease" && self.controller.is_none();
            if hides_history { format!("the controller's history ({what})") } else { what.clone() }
        });
        rows.add("Permission denied", shortened(forbidden.collect(), MAX_LISTED));
        rows.add("Not read", shortened(self.gaps.unread.iter().cloned().collect(), MAX_LISTED));
        rows.0.pop_if(|row| row[1].is_empty());
        [vec![self.summary.clone()], Columns::with_gap(2).lines(rows.0)].concat()
    }
}

/// The answer in one sentence.
fn summary(target: &Target, first: Option<&Hold>, saw_everything: bool) -> String {
    let Some(hold @ Hold { object, what, .. }) = first else {
        return format!("Nothing {}blocks {target}.", if saw_everything { "" } else { "that you can see " });
    };
    let is_quota = target.kind().ends_with("ResourceQuota");
    match (hold.limits.first(), *object == target.short()) {
        (Some(limit), true) if is_quota => format!("{target} is full, with {}.", limit.fullness()),
        (Some(limit), false) if is_quota => format!("{target} is blocked: {}.", limit.summary(object)),
        (Some(limit), _) => format!("{target} is blocked: {}.", limit.summary("it")),
        (None, true) => format!("{target} {what}."),
        (None, false) => format!("{target} is blocked: {object} {what}."),
    }
}

fn shortened(mut items: Vec<String>, most: usize) -> Vec<String> {
    if items.len() > most {
        let more = items.split_off(most - 1).len();
        items.push(format!("and {more} more"));
    }
    items
}

fn add_hold(rows: &mut Rows, hold: &Hold, now: Timestamp) {
    let notes = [
        hold.since.map(|since| format!("for {}", age(Some(since), now))),
        (hold.alike > 0).then(|| format!("{} more like it", hold.alike)),
    ];
    let notes = notes.into_iter().flatten().join(", ");
    let notes = if notes.is_empty() { notes } else { format!(" ({notes})") };
    let cause = format!("{} {}{notes}", hold.object, hold.what);
    rows.add("Cause", [cause].into_iter().chain(hold.message.clone()));
    for limit in &hold.limits {
        add_limit(rows, limit);
    }
    if let Some(waiting) = &hold.waiting {
        add_wait(rows, waiting, now);
    }
    let remedy = hold.limits.first().filter(|_| hold.waiting.is_none()).map(|limit| limit.remedy().into());
    rows.add("Remedy", remedy.or_else(|| hold.remedy.clone()));
}

/// A line for each namespace, with its workloads.
pub fn users(all: &[NamespaceUsage]) -> Vec<String> {
    let share = |NamespaceUsage { namespace, amount, workloads }: &NamespaceUsage| {
        let workloads: Vec<_> = workloads.iter().map(|it| format!("{} ({})", it.name, it.amount)).collect();
        let colon = if workloads.is_empty() { "" } else { ": " };
        format!("{amount} in {namespace}{colon}{}", shortened(workloads, MAX_WORKLOADS).join(", "))
    };
    shortened(all.iter().map(share).collect(), MAX_USERS)
}

fn add_limit(rows: &mut Rows, limit: &Limit) {
    let Limit { owner, maximum, needed, used, .. } = limit;
    let whose = if limit.for_gang { " by the gang as a whole" } else { "" };
    let figures =
        [used.map(|it| format!("; {it} in use")), needed.map(|it| format!("; {it} more needed{whose}"))];
    let figures: String = figures.into_iter().flatten().collect();
    rows.add("Limit", [format!("{} for {owner}{figures}", limit.amount(*maximum))]);
    rows.add("Declared in", limit.declared.clone());

    let mut lines = users(&limit.users);
    let seen: Quantity = limit.users.iter().map(|it| it.amount).sum();
    match *used {
        Some(total) if total > seen => {
            lines.push(format!("{} more that is not visible to you", total - seen));
        }
        Some(_) if lines.is_empty() => lines.push("nobody".into()),
        None if seen < *maximum => lines.push("any other usage is not visible to you".into()),
        _ => {}
    }
    rows.add("Used by", lines);
}

fn add_history(rows: &mut Rows, history: &History, now: Timestamp) {
    let led = history.leader.as_ref().map(|it| format!(", led by {}", it.describe(now))).unwrap_or_default();
    rows.add("Controller", [format!("{}{led}", history.component)]);
    rows.add("Unhealthy watches", shortened(history.troubled_watches.clone(), MAX_LISTED));
    if let Some(cause) = &history.unreachable {
        return rows.add("No history", [cause.clone()]);
    }
    if history.is_of_pod {
        let Some(it) = &history.application else {
            return rows.add("Application", ["none that the scheduler is working on".into()]);
        };
        return rows.add("Application", [format!("{} is {} in queue {}", it.id, it.state, it.queue)]);
    }
    let last_run = history.runs.first().map(|NamedRun { controller, run }| {
        format!("{} ago, because {} ({controller})", age(Some(run.ended), now), run.causes.join(", and "))
    });
    rows.add("Last run", [last_run.unwrap_or_else(|| "none in the leader's recent history".into())]);
    let error = history.last_error.as_ref().map(|it| {
        let since = if it.overcome { ", and it has succeeded since" } else { "" };
        format!("{} ago{since}: {}", age(Some(it.ended), now), it.error)
    });
    rows.add("Last error", [error.unwrap_or_else(|| "none recorded".into())]);
    let next = match (history.running_seconds, history.next_run_seconds) {
        (Some(running), _) => format!("it is running now, and has been for {}", span(running)),
        (_, Some(wait)) if wait > 0.0 => format!("in {}, or sooner if something changes", span(wait.ceil())),
        (_, Some(_)) => "now: it is in the queue".into(),
        (None, None) => "when something that it depends on changes".into(),
    };
    rows.add("Next run", [next]);
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_api::usage::Workload;

    use super::{super::tests::parse, *};

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn words(finding: Finding, history: Option<History>, forbidden: &[(&str, &str)]) -> String {
        let forbidden =
            forbidden.iter().map(|&(kind, what)| Forbidden { what: what.into(), kind: kind.into() });
        let gaps = Gaps { forbidden: forbidden.collect(), ..Gaps::default() };
        let target = Target::new(parse("flinkdep/a", None).unwrap().0, "shop", "second");
        Answer::new(&target, finding, true, Vec::new(), history, gaps).lines(second(100)).join("\n")
    }

    #[test]
    fn a_tenant_learns_the_limit_their_part_of_it_and_what_is_forbidden() {
        let refusal = r#"exceeded hierarchical quota in namespace "acme": "cap", requested: cpu=2, used: cpu=3, limited: cpu=4"#;
        let data = r#"{"namespace":"acme","quota":"cap","resources":{"cpu":{"requested":"2","used":"3","limited":"4"}}}"#;
        let mut hold = Hold::new("deployment/second", "cannot create its pods")
            .quoting(&format!("{refusal} trimtab.dev/exceeded={data}"))
            .since(Some(second(10)));
        let workloads = vec![Workload { name: "flinkdeployment/first".into(), amount: 1.into() }];
        hold.limits[0].users = vec![NamespaceUsage { namespace: "shop".into(), amount: 1.into(), workloads }];
        let expected = format!(
            "\
flinkdeployment/second in shop is blocked: it needs 2 cpu, and hrq/cap in acme has 3 of its maximum of 4 in use.

State:              DEPLOYED

Cause:              deployment/second cannot create its pods (for 90s)
                    {refusal}
Limit:              4 cpu for hrq/cap in acme; 3 in use; 2 more needed
Used by:            1 in shop: flinkdeployment/first (1)
                    2 more that is not visible to you
Remedy:             free some of what is in use, or have the limit raised

Permission denied:  the controller's history (leases in ours)
                    pods in acme"
        );
        let forbidden = [("Pod", "pods in acme"), ("Lease", "leases in ours")];
        assert_eq!(words(Finding::new("DEPLOYED", [hold]), None, &forbidden), expected);
    }

    #[test]
    fn the_history_tells_the_last_cause_the_last_error_and_the_next_run() {
        let run = |at, cause, error: Option<&str>| json!({ "ended": second(at), "causes": [cause], "error": error });
        let runs = [run(40, "pods shop/a was added", Some("refused")), run(95, "the last run failed", None)];
        let records = json!([{ "controller": "flinkdeployments", "nextRunSeconds": 9.2, "runs": runs }]);
        let mut history = History { component: "flink".into(), ..History::default() };
        history.add_records(serde_json::from_value(records).unwrap(), None);
        let expected = "\
Nothing blocks flinkdeployment/second in shop.

State:       STABLE

Controller:  flink
Last run:    5s ago, because the last run failed (flinkdeployments)
Last error:  60s ago, and it has succeeded since: refused
Next run:    in 10s, or sooner if something changes";
        assert_eq!(words(Finding::new("STABLE", []), Some(history), &[]), expected);
    }

    #[test]
    fn a_run_that_the_component_queued_shows_the_components_reason() {
        let records = json!([{ "runs": [{ "causes": ["a resync was due", "added"], "addedCause": 1 }] }]);
        let mut history = History::default();
        history.add_records(serde_json::from_value(records).unwrap(), Some("its tree changed"));
        assert_eq!(history.runs[0].run.causes, ["a resync was due", "its tree changed"]);
        assert_eq!(json!(history.runs[0]).get("addedCause"), None);
    }
}
