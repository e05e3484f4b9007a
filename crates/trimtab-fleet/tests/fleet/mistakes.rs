//! Charts that go wrong.

use std::{fs, time::Duration};

use serde_json::{Value, json};

use crate::{
    api::{INSTALLATIONS, REGISTRATIONS, condition, seed, text, within},
    process::Options,
    rig::{Fleet, chart, of_template, raw},
};

const UNRENDERED: &str = "Valid False/ChartCannotBeRendered";
const FAILED: &str = "Installed False/InstallationFailed";

#[tokio::test]
async fn a_chart_that_goes_wrong_is_a_condition_and_holds_up_nothing_else() {
    let fleet = Fleet::take().await;
    let (hub, member, _hub) = (&fleet.hub, &fleet.members[0], fleet.start_hub(json!({})).await);
    fleet.join(0, fleet.invite("juniper"), &["juniper"], json!({})).await.unwrap();
    let agent =
        fleet.agent_with(0, Options { chart_timeout: Some(Duration::from_secs(20)), ..fleet.options() });
    let ready = fleet.until_ready("juniper").await;
    let of = |template: &str| of_template(template, &json!({ "password": "hunter2" }));

    let endless =
        "{{ $n := until 9999 }}{{ range $n }}{{ range $n }}{{ range $n }}{{ end }}{{ end }}{{ end }}";
    fleet.register("hangs", "juniper", of(endless)).await;
    let hanging = fleet.installation("juniper", "hangs").await;
    agent.printed("helm installs the release").await;
    fleet.heartbeats("juniper", 2).await;
    assert_eq!(*condition(&hub.get(&hanging).await, "Valid"), Value::Null, "helm should still be running");

    let expect = async |name: &str, wanted: &str, cause: &str| {
        let (installation, (type_, wanted)) =
            (fleet.installation("juniper", name).await, wanted.split_once(' ').unwrap());
        let found = hub.condition(&installation, type_, wanted).await;
        let error = hub.get(&seed("juniper")).await["status"]["extensionErrors"][name].take();
        assert!(error.as_str().unwrap_or(text(&found["message"])).contains(cause), "{found} {error}");
        assert!(!json!(hub.list(INSTALLATIONS).await).to_string().contains("hunter2"));
        hub.condition(
            &seed("juniper"),
            "ExtensionsReady",
            if type_ == "Valid" { "False/NotAllExtensionsValid" } else { "False/NotAllExtensionsInstalled" },
        )
        .await;
        hub.until(&format!("{REGISTRATIONS}/{name}"), |it| it["status"]["phase"] == "Halted").await;
        fleet.unregister(name).await;
    };
    expect("hangs", UNRENDERED, "did not finish within 20s").await;

    // Two levels up from a chart is still within the agent's folder.
    let climbs = chart(
        &[("outside", "text")],
        &["--absolute-names", "--transform=s,test/outside,test/../../outside,"],
    );
    fleet.file(
        "theirs.tgz",
        chart(&[("templates/a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}}")], &[]),
    );
    fleet.run_helm(0, "install foreign theirs.tgz -n extension-foreign --create-namespace").await;
    for (name, helm, wanted, cause) in [
        (
            "fails",
            of(r#"{{ fail (print .Values.password " is no good") }}"#),
            UNRENDERED,
            "hunter2 is no good",
        ),
        ("greedy", of("{{ len (until 900000000) }}"), UNRENDERED, "out of memory"),
        ("climbs", raw(&climbs, &json!({})), UNRENDERED, "helm failed"),
        (
            "garbled",
            json!({ "rawChart": "not base64!" }),
            "Valid False/ChartInformationInvalid",
            "not base64",
        ),
        (
            "takes",
            of("{apiVersion: v1, kind: Namespace, metadata: {name: default}}"),
            FAILED,
            "cannot be imported",
        ),
        (
            "refused",
            of(
                r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {a: "{{ .Values.password }}!"}}}"#,
            ),
            FAILED,
            "hunter2!",
        ),
        ("foreign", of(""), FAILED, "is not this extension's"),
    ] {
        fleet.register(name, "juniper", helm).await;
        expect(name, wanted, cause).await;
    }
    assert_eq!(member.get("/api/v1/namespaces/default").await["status"]["phase"], "Active");
    assert!(member.get(&within("extension-foreign", "configmaps/theirs")).await.is_object());
    assert!(fs::read_dir(agent.dir()).unwrap().all(|entry| entry.unwrap().file_name() != "outside"));
    let after = hub.get(&seed("juniper")).await;
    assert_eq!((condition(&after, "GardenletReady"), agent.log().contains("hunter2")), (&ready, false));
    assert!(after["status"]["extensionErrors"].as_object().is_none_or(serde_json::Map::is_empty), "{after}");
}
