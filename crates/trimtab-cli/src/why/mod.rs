//! `trimtab why`: has the kind's component explain an object, and adds Events, usage and the leader's [`history`].

mod answer;
mod history;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use trimtab::Health;
use trimtab_console::reader::Reader;
use trimtab_console::why::{self, ConsoleClient, Hold, Inquiry, Kind, Subject, Target};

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

#[derive(Args)]
pub struct Why {
    /// The object, as kubectl names it: pod/web-1, hrq/team, quota/cap, subns/child, flinkdep/orders, seed/east, deploy/web, or any custom resource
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

impl Why {
    pub async fn execute(self) -> Result<()> {
        let (word, name) = why::parse(&self.object, self.name.as_deref())?;
        let (components, reader) = (Components::new(), self.connection.open_reader().await?);
        let namespace = self.namespace.clone().unwrap_or_else(|| reader.cluster().default_namespace());
        let answer = if let Some((kind, owner)) = known_kind(&components, word) {
            self.ask(&components, owner, &reader, &Target::new(kind, &namespace, name)).await?
        } else {
            self.inspect(&reader, &Target::discover(reader.cluster(), word, &namespace, name).await?).await?
        };
        self.output.show(&answer, || answer.lines(Timestamp::now()))
    }

    /// For a kind that no component knows.
    async fn inspect(&self, reader: &Reader, target: &Target) -> Result<Answer> {
        let (mut finding, is_known) =
            why::object::explain(&Inquiry { reader, target, component: "" }).await?;
        let warnings = why::warnings(reader, target, &finding).await;
        let saw_everything = is_known && !reader.has_gaps();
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

    async fn ask(
        &self,
        components: &Components,
        owner: Component<'_>,
        reader: &Reader,
        target: &Target,
    ) -> Result<Answer> {
        let (inquiry, config) =
            (Inquiry { reader, target, component: owner.descriptor().name }, reader.cluster().config());
        let (mut finding, subject) = owner.explain(&inquiry).await?;
        let warnings = why::warnings(reader, target, &finding).await;
        let saw_everything = !reader.has_gaps();

        let (console, namespace) = (&self.console, self.trimtab_namespace.as_str());
        let explaining: Vec<_> =
            components.descriptors().into_iter().filter(|it| !it.kinds.is_empty()).collect();
        // `None` too for a caller without permission to list the Leases.
        let found = match subject {
            None => None,
            Some(_) if console.given().is_some() => Some(Vec::new()),
            Some(_) => leader::find(reader, namespace, &explaining).await,
        };
        let leaders = found.map(|found| Leaders { console, config, namespace, found });
        let limits = finding.holds.iter_mut().flat_map(|hold| &mut hold.limits);
        for limit in limits.take(MAX_LIMITS).filter(|_| target.resource.is_namespaced()) {
            let name = limit.owner.component();
            let client = leaders.as_ref().and_then(|it| it.client_for(name).ok());
            for component in components.select(Some(name))? {
                component.trace(&inquiry, client.as_ref().map(|it| it as &dyn ConsoleClient), limit).await;
            }
        }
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
