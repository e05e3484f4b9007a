//! `trimtab why`: has the kind's component explain an object, and adds Events, usage and the leader's [`history`].

mod answer;
mod history;
mod waiting;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use trimtab::Health;
use trimtab_api::SCHEDULER;
use trimtab_console::reader::Reader;
use trimtab_console::why::{self, ConsoleClient, Finding, Hold, Inquiry, Kind, Subject, Target};

use self::{answer::Answer, history::Leaders};
use crate::{
    components::{Component, Components},
    connection::Connection,
    flags::dns_label,
    leader::{self, ConsoleFlags},
    terminal::Output,
};

/// The most limits that one answer follows.
const MAX_LIMITS: usize = 6;
/// The most waiting pods that the scheduler is asked about. Each costs it one turn.
const MAX_WAITS: usize = 3;

#[derive(Args)]
pub struct Why {
    /// The object, as kubectl names it: pod/web-1, job/train, hrq/team, quota/cap, subns/child, flinkdep/orders, seed/east, deploy/web, or any custom resource
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The name, if the first word is only the kind
    name: Option<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// How to print the answer
    #[arg(short, long, env = "TRIMTAB_OUTPUT", value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    /// The namespace that Trimtab runs in, or the operator of a kind whose CRD does not name it
    #[arg(long, env = "TRIMTAB_NAMESPACE", default_value = "trimtab-system", value_parser = dns_label)]
    #[arg(value_name = "NAME")]
    trimtab_namespace: String,
    #[command(flatten)]
    console: ConsoleFlags,
    #[command(flatten)]
    connection: Connection,
}

/// The kind of a component's that goes by this name, and that component.
fn known_kind<'a>(components: &'a Components, word: &str) -> Option<(Kind, Component<'a>)> {
    let kind_of =
        |it: Component<'a>| Some((*it.descriptor().kinds.iter().find(|kind| kind.is_called(word))?, it));
    components.all().into_iter().find_map(kind_of)
}

/// Has the components fill in who holds the limits and the room that the finding names.
async fn trace(
    components: &Components,
    inquiry: &Inquiry<'_>,
    leaders: Option<&Leaders<'_>>,
    finding: &mut Finding,
) -> Result<()> {
    if !inquiry.target.resource.is_namespaced() {
        return Ok(());
    }
    let client_for = |name| leaders.and_then(|it| it.client_for(name).ok());
    for limit in finding.holds.iter_mut().flat_map(|hold| &mut hold.limits).take(MAX_LIMITS) {
        let name = limit.owner.component();
        let client = client_for(name);
        for component in components.select(Some(name))? {
            component.trace(inquiry, client.as_ref().map(|it| it as &dyn ConsoleClient), limit).await;
        }
    }
    for hold in finding.holds.iter_mut().filter(|it| it.waiting.is_some()).take(MAX_WAITS) {
        let client = client_for(SCHEDULER);
        for component in components.select(Some(SCHEDULER))? {
            component.trace_wait(inquiry, client.as_ref().map(|it| it as &dyn ConsoleClient), hold).await;
        }
    }
    Ok(())
}

impl Why {
    pub async fn execute(self) -> Result<()> {
        let (word, name) = why::parse(&self.object, self.name.as_deref())?;
        let (components, reader) = (Components::new(), self.connection.open_reader().await?);
        let namespace = self.namespace.clone().unwrap_or_else(|| reader.cluster().default_namespace());
        let answer = if let Some((kind, owner)) = known_kind(&components, word) {
            self.ask(&components, owner, &reader, &Target::new(kind, &namespace, name)).await?
        } else {
            let target = Target::discover(reader.cluster(), word, &namespace, name).await?;
            self.inspect(&components, &reader, &target).await?
        };
        self.output.show(&answer, || answer.lines(Timestamp::now()))
    }

    /// For a kind that no component knows.
    async fn inspect(&self, components: &Components, reader: &Reader, target: &Target) -> Result<Answer> {
        let inquiry = Inquiry { reader, target, component: "" };
        let (mut finding, is_known) = why::object::explain(&inquiry).await?;
        let warnings = why::warnings(reader, target, &finding).await;
        let saw_everything = is_known && !reader.has_gaps();
        if finding.holds.iter().any(|it| !it.limits.is_empty() || it.waiting.is_some()) {
            trace(components, &inquiry, self.leaders(components, reader).await.as_ref(), &mut finding)
                .await?;
        }
        let (console, namespace) = (&self.console, self.trimtab_namespace.as_str());
        let found = match console.given() {
            None if !Health::has_rule(&target.resource) => {
                leader::of_resource(reader, &target.resource, namespace).await
            }
            _ => Vec::new(),
        };
        let leaders = Leaders { console, config: reader.cluster().config(), namespace, found };
        let history = leaders.of_operator(&Subject::Object(target.clone())).await;
        let error = history
            .as_ref()
            .and_then(|it| it.last_error.as_ref())
            .filter(|it| !it.overcome && finding.holds.is_empty());
        finding
            .holds
            .extend(error.map(|it| Hold::new(target.short(), "fails to be reconciled").quoting(&it.error)));
        Ok(Answer::new(target, finding, saw_everything, warnings, history, reader.take_gaps()))
    }

    /// `None` for a caller without permission to list the Leases.
    async fn leaders(&self, components: &Components, reader: &Reader) -> Option<Leaders<'_>> {
        let (console, namespace) = (&self.console, self.trimtab_namespace.as_str());
        let explaining: Vec<_> =
            components.descriptors().into_iter().filter(|it| !it.kinds.is_empty()).collect();
        let found = match console.given() {
            Some(_) => Vec::new(),
            None => leader::find(reader, namespace, &explaining).await?,
        };
        Some(Leaders { console, config: reader.cluster().config(), namespace, found })
    }

    async fn ask(
        &self,
        components: &Components,
        owner: Component<'_>,
        reader: &Reader,
        target: &Target,
    ) -> Result<Answer> {
        let inquiry = Inquiry { reader, target, component: owner.descriptor().name };
        let (mut finding, subject) = owner.explain(&inquiry).await?;
        let warnings = why::warnings(reader, target, &finding).await;
        let saw_everything = !reader.has_gaps();
        let leaders = match subject {
            Some(_) => self.leaders(components, reader).await,
            None => None,
        };
        trace(components, &inquiry, leaders.as_ref(), &mut finding).await?;
        let controller = match leaders.zip(subject) {
            Some((leaders, subject)) => Some(leaders.history(owner, &subject).await),
            None => None,
        };
        Ok(Answer::new(target, finding, saw_everything, warnings, controller, reader.take_gaps()))
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    pub fn parse<'a>(first: &'a str, second: Option<&'a str>) -> Result<(Kind, &'a str)> {
        let (word, name) = why::parse(first, second)?;
        Ok((known_kind(&Components::new(), word).context("no component has the kind")?.0, name))
    }

    #[test]
    fn every_name_in_the_installed_definitions_is_taken() {
        let components = Components::new();
        let crds: Vec<_> = components.all().iter().flat_map(|it| it.crds()).collect();
        for &kind in
            components.descriptors().iter().flat_map(|it| it.kinds).filter(|kind| !kind.group.is_empty())
        {
            let spec = crds.iter().find(|it| it.spec.names.kind == kind.name).unwrap().spec.clone();
            let full = format!("{}.{}.{}", spec.names.plural, spec.versions[0].name, spec.group);
            let short = spec.names.short_names.unwrap_or_default();
            for name in [spec.names.kind, spec.names.plural, full].into_iter().chain(short) {
                assert_eq!(parse(&format!("{name}/a"), None).unwrap(), (kind, "a"));
            }
        }
        assert_eq!(
            parse("po", Some("a.b")).unwrap(),
            (Kind::of::<k8s_openapi::api::core::v1::Pod>("po"), "a.b")
        );
    }

    #[test]
    fn what_names_no_object_is_refused() {
        for bad in ["pod", "pod/", "/a", "pod/a/b", "pod/..", "seed.other.example/a", "deploy/a"] {
            assert!(parse(bad, None).is_err(), "{bad}");
        }
    }
}
