//! An agent that is killed after each write of an install, an upgrade and an uninstall.

use std::fs;

use serde_json::{Value, json};
use trimtab_testkit::{FaultProxy, Match, eventually};

use crate::{
    api::{REGISTRATIONS, condition, text, within},
    process::{Process, Role},
    rig::{Fleet, of_template},
};

const TEMPLATE: &str = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: own}, data: {step: "{{ .Values.step }}"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hook, annotations: {helm.sh/hook: "post-install,post-upgrade"}}
data: {step: "{{ .Values.step }}", upgrade: "{{ .Release.IsUpgrade }}"}
"#;

struct Scene {
    fleet: Fleet,
    proxy: FaultProxy,
    agent: Process,
}

impl Scene {
    /// Kills the agent after `writes` to its member, and starts another. Tells whether that was before it was `done`.
    async fn kill_during(
        &mut self,
        writes: usize,
        change: impl AsyncFn(&Fleet),
        done: impl AsyncFn(&Fleet),
    ) -> bool {
        let stopped = self.proxy.stop_after_writes(writes, &Match::any());
        change(&self.fleet).await;
        let is_killed = tokio::select! {
            () = stopped => true,
            () = done(&self.fleet) => false,
        };
        if is_killed {
            self.agent.kill().await;
        }
        self.proxy.heal();
        if is_killed {
            let next = Process::start(&Role::Agent(self.fleet.options()), &self.proxy.config());
            let killed = std::mem::replace(&mut self.agent, next);
            done(&self.fleet).await;
            let is_its_helm = |process: fs::DirEntry| {
                fs::read_link(process.path().join("cwd")).is_ok_and(|it| it.starts_with(killed.dir()))
            };
            eventually("its helm to end", || async {
                !fs::read_dir("/proc").unwrap().flatten().any(is_its_helm)
            })
            .await;
        }
        is_killed
    }

    /// The release is deployed with its hook run, and no revision is pending.
    async fn assert_deployed(&self, name: &str, step: &str, is_upgrade: bool) {
        let (member, namespace) = (&self.fleet.members[0], format!("extension-{name}"));
        let revisions = member.list(&within(&namespace, "secrets?labelSelector=owner=helm")).await;
        let states: Vec<_> = revisions.iter().map(|it| text(&it["metadata"]["labels"]["status"])).collect();
        assert!(
            states.last() == Some(&"deployed") && states.iter().all(|it| !it.starts_with("pending")),
            "{name}: {states:?}"
        );
        let hook = member.get(&within(&namespace, "configmaps/hook")).await;
        assert_eq!(hook["data"], json!({ "step": step, "upgrade": is_upgrade.to_string() }), "{name}");
    }
}

async fn runs(fleet: &Fleet, name: &str, step: &str) {
    fleet.members[0]
        .until(&within(&format!("extension-{name}"), "configmaps/own"), |it| it["data"]["step"] == step)
        .await;
    let is_reported = |it: &Value| {
        condition(it, "Installed")["status"] == "True"
            && it["status"]["observedRevision"] == it["spec"]["assignment"]["revision"]
    };
    fleet.hub.until(&fleet.installation("sumac", name).await, is_reported).await;
}

#[tokio::test]
async fn a_release_is_never_left_pending() {
    let fleet = Fleet::take().await;
    let _hub = fleet.start_hub(json!({})).await;
    fleet.join(0, fleet.invite("sumac"), &["sumac"], json!({})).await.unwrap();
    let (agent, proxy) = fleet.observed_agent(fleet.options()).await;
    fleet.until_ready("sumac").await;
    let (mut scene, mut kills) = (Scene { fleet, proxy, agent }, [0; 3]);
    let helm = |step: &str| of_template(TEMPLATE, &json!({ "step": step }));
    for writes in 1.. {
        let name = &format!("killed-{writes}");
        let install = async |fleet: &Fleet| fleet.register(name, "sumac", helm("first")).await;
        let installing =
            scene.kill_during(writes, install, async |fleet| runs(fleet, name, "first").await).await;
        scene.assert_deployed(name, "first", false).await;

        let upgrade = async |fleet: &Fleet| fleet.deploy(name, helm("second")).await;
        let upgrading =
            scene.kill_during(writes, upgrade, async |fleet| runs(fleet, name, "second").await).await;
        scene.assert_deployed(name, "second", true).await;

        let registration = &format!("{REGISTRATIONS}/{name}");
        let remove = async |fleet: &Fleet| fleet.hub.delete(registration).await;
        let removing =
            scene.kill_during(writes, remove, async |fleet| fleet.hub.until_gone(registration).await).await;
        let (member, namespace) = (&scene.fleet.members[0], format!("extension-{name}"));
        assert_eq!(member.get(&within(&namespace, "configmaps/own")).await, Value::Null);
        assert_eq!(
            member.list(&within(&namespace, "secrets?labelSelector=owner=helm")).await,
            [Value::Null; 0]
        );

        let killed = [installing, upgrading, removing];
        if killed == [false; 3] {
            break;
        }
        kills.iter_mut().zip(killed).for_each(|(count, it)| *count += usize::from(it));
    }
    assert!(kills.iter().all(|count| *count >= 5), "{kills:?}");
}
