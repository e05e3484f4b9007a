//! `trimtab check`: has each file checked by the components, and prints the findings.

mod folder;
#[cfg(test)]
mod fuzz;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use trimtab_console::check::{Finding, Rules, Verdict, file, file_in_folder, text};

use self::folder::Found;
use crate::{
    components::{CheckFlags, Components},
    problem::Verbatim,
    terminal,
};

#[derive(Args)]
pub struct Check {
    /// Queue files, the scheduler's ConfigMaps, the fleet's configurations, workloads, manifests of Trimtab's kinds, or folders of these; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    flags: CheckFlags,
}

pub async fn rules(components: &Components) -> Result<Rules> {
    let mut rules = Rules::default();
    for component in components.all() {
        rules.crds.extend(component.crds());
        rules.checkers.extend(component.checker().await?);
    }
    Ok(rules)
}

impl Check {
    pub async fn execute(self) -> Result<()> {
        let mut rules = rules(&Components::new().with(&self.flags)?).await?;
        for warning in rules.checkers.iter().flat_map(|it| it.warnings()) {
            terminal::note(&format!("warning: {warning}"));
        }
        let mut verdicts = Vec::new();
        let inputs = self.files.into_iter().flat_map(|path| {
            let is_folder = path.is_dir();
            let found = if is_folder { folder::search(&path) } else { vec![Found { path, obstacle: None }] };
            found.into_iter().map(move |it| (it, if is_folder { file_in_folder } else { file }))
        });
        for (Found { path, obstacle }, check) in inputs {
            let text = obstacle.map_or_else(|| text::read(&path), Err);
            let findings = text.map_or_else(|finding| vec![finding], |text| check(&text, &mut rules));
            for Finding { verdict, line, text } in findings {
                let place =
                    format!("{}{}", path.display(), line.map_or(String::new(), |it| format!(":{it}")));
                // A closed standard output must not turn a later error into a success.
                match verdict {
                    Verdict::Valid => drop(terminal::print([format!("{place}: ok: {text}")])),
                    Verdict::Unchecked => drop(terminal::print([format!("{place}: not checked: {text}")])),
                    Verdict::Warning => terminal::note(&format!("{place}: warning: {text}")),
                    Verdict::Mistake => terminal::note(&format!("{place}: error: {text}")),
                }
                verdicts.push(verdict);
            }
        }
        if verdicts.contains(&Verdict::Mistake) {
            bail!(Verbatim(String::new()));
        } else if !verdicts.contains(&Verdict::Valid) {
            bail!(
                "nothing was checked: there is no queue file, ConfigMap or workload of the scheduler, or manifest of Trimtab's kinds"
            );
        }
        Ok(())
    }
}
