//! The plans that lead from a deployment to a release.

use serde_json::{Value, json};

use super::{
    archive, dependencies,
    images::ImageOverrides,
    manifest, packed,
    release::Location,
    revision::{Delivery, Revision},
    tests::{deleting, installation, typed},
    values::{self, Inputs},
};

/// The hub has one Secret or ConfigMap, `source`, with these keys.
fn revision(helm: &Value, keys: &Value) -> Result<Revision, String> {
    let resources = json!([{ "name": "login", "resourceRef": { "kind": "Secret", "name": "source" } }, { "name": "odd" }]);
    let deployment = typed(json!({ "metadata": {}, "helm": helm, "resources": resources }), json!({}));
    Revision::of(&deployment, &|_, name, key| Some(keys[key].as_str().filter(|_| name == "source")?.into()))
}

fn inputs(helm: &Value, seed: &Value) -> Inputs {
    let revision = revision(helm, &json!({})).unwrap();
    let values = revision.values_for("a", &[].into());
    let delivery = Delivery {
        revision: "r".into(),
        hub_identity: "h".into(),
        source: revision.source,
        values,
        deployment_hash: None,
    };
    let (version, images) = (semver::Version::new(1, 34, 0), ImageOverrides::default());
    Inputs::new(&delivery, "r", &values::Member { seed, identity: "i", version: &version, images: &images })
        .unwrap()
}

#[test]
fn the_seed_s_facts_are_laid_over_the_values() {
    let spec = json!({
        "provider": { "type": "metal", "region": "north" }, "taints": [{ "key": "seed.gardener.cloud/protected" }],
        "volume": { "providers": [{ "name": "fast" }] }, "settings": { "unknown": 1 },
    });
    let helm = json!({ "values": { "own": 1, "gardener": { "own": 2, "seed": { "name": "forged" } } } });
    let values = inputs(&helm, &json!({ "metadata": { "name": "a" }, "spec": spec })).values(true);
    assert_eq!([&values["own"], &values["gardener"]["own"]], [1, 2]);
    assert_eq!(
        values["gardener"]["seed"],
        json!({
            "name": "a", "clusterIdentity": "i", "provider": "metal", "region": "north", "protected": true, "visible": true,
            "taints": spec["taints"], "volumeProvider": "fast", "volumeProviders": spec["volume"]["providers"], "spec": spec,
        })
    );
}

#[test]
fn a_change_of_the_seed_outdates_only_a_release_that_takes_its_facts() {
    let [before, after] = ["gold", "tin"]
        .map(|tier| inputs(&json!({}), &json!({ "metadata": { "labels": { "tier": tier } } })));
    assert_eq!([false, true].map(|takes| after.are_described_by(&before.description(takes))), [true, false]);
}

fn packed_chart(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, *content).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_chart_takes_gardener_s_values_if_it_reads_them() {
    let library = packed_chart(&[("l/templates/_a.tpl", b"{{ $.Values.gardener }}")]);
    for (path, content, takes) in [
        ("c/templates/a.yaml", &b"{{ with .Values }}{{ .gardener.seed.name }}{{ end }}"[..], true),
        ("c/templates/a.yaml", br#"{{ index .Values "gardener" }}"#, true),
        ("c/values.yaml", b"a: 1\r\ngardener:\r\n  version: 1", true),
        ("c/charts/l-1.0.0.tgz", &library, true),
        ("c/templates/a.yaml", b"resources.gardener.cloud/keep-object: {{ .Values.gardeners }}", false),
        ("c/README.md", br#"It also runs on "gardener"."#, false),
        ("c/charts/l-1.0.0.tgz", b"damaged", false),
    ] {
        assert_eq!(
            archive::takes_gardener(&packed_chart(&[(path, content)])),
            takes,
            "{}",
            content.escape_ascii()
        );
    }
}

#[test]
fn later_values_win_and_a_null_is_kept_for_helm() {
    let helm = json!({
        "valuesFrom": [{ "kind": "ConfigMap", "name": "source" }],
        "values": { "map": { "b": 2, "off": null } },
        "overrides": [
            { "seedSelector": { "matchLabels": { "tier": "gold" } }, "values": { "map": { "b": 3 }, "list": [3] } },
            { "seeds": ["north"], "values": { "map": { "b": 4 } } },
        ],
    });
    let revision =
        revision(&helm, &json!({ "values.yaml": "map: {a: 1, b: 1}\nlist: [1, 2]\n---\n# Nothing.\n" }))
            .unwrap();
    let of = |seed, tier: &str| revision.values_for(seed, &[("tier".into(), tier.into())].into()).values;
    assert_eq!(of("south", "tin"), json!({ "map": { "a": 1, "b": 2, "off": null }, "list": [1, 2] }));
    assert_eq!(of("north", "gold"), json!({ "map": { "a": 1, "b": 4, "off": null }, "list": [3] }));
}

#[test]
fn what_a_secret_holds_stays_text_and_is_kept_out_of_messages() {
    let password = "{{ .resources.login.data.other }}\"\n{{ fail }}";
    let helm =
        json!({ "values": { "list": ["{{{.resources.login.data.word}}}", "{{ .resources.limits.cpu }}"] } });
    let values = revision(&helm, &json!({ "word": password })).unwrap().values_for("a", &[].into());
    assert_eq!(values.values["list"], json!([format!("{{{password}}}"), "{{ .resources.limits.cpu }}"]));
    assert_eq!(values.redact(&format!("Invalid value: {}", json!(password))), r#"Invalid value: "[hidden]""#);
}

#[test]
fn a_mistake_in_the_values_is_named_and_quotes_no_secret() {
    let from = |key: &str| json!({ "valuesFrom": [{ "kind": "Secret", "name": "source", "key": key }] });
    let text = |text: &str| json!({ "values": { "a": text } });
    for (helm, mistake) in [
        (from("broken"), "helm.valuesFrom[0]: the key broken of the Secret garden/source is not YAML"),
        (from("word"), "is not a map of values"),
        (text("{{ .resources.other.data.a }}"), r#"resources has no entry named "other""#),
        (text("{{ .resources.odd.data.a }}"), "must refer to a Secret or a ConfigMap"),
        (text("{{ .resources.login.data.a }}"), "no Secret garden/source with the key a"),
        (json!({ "overrides": [{ "values": {} }] }), "helm.overrides[0].seeds or seedSelector is needed"),
    ] {
        let error = revision(&helm, &json!({ "broken": "a: [hunter2", "word": "hunter2" })).err().unwrap();
        assert!(error.contains(mistake) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_repository_needs_https_and_an_exact_version() {
    for (url, chart, version, mistake) in [
        ("http://charts.example", "a", "1.0.0", "must be an https address"),
        ("https://me:hunter2@charts.example", "a", "1.0.0", "no password"),
        ("https://charts.example", "../a", "1.0.0", "is not the name of a chart"),
        ("https://charts.example", "a", "^1.0.0", "is not an exact version"),
    ] {
        let helm = json!({ "repository": { "url": url, "chart": chart, "version": version } });
        let error = values::origin(&revision(&helm, &json!({})).unwrap().source).err().unwrap();
        assert!(error.contains(mistake) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_manifest_is_read_as_helm_applies_it_and_its_mistakes_quote_nothing() {
    let release = Location { namespace: "n".into(), name: "r".into() };
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a, name: b, labels: null}, mode: 0644, stringData: {a: b}}";
    let text = format!(
        "---\n# Nothing.\n---\n{{kind: List, items: [{secret}]}}\n---\n{{apiVersion: v1, kind: Pod, metadata: {{generateName: a}}}}"
    );
    let [only] = &manifest::parse(&text, &release).unwrap()[..] else { panic!("there is not one object") };
    assert_eq!(
        (&*only.name, &only.body["mode"], &only.body["data"]),
        ("b", &json!(420), &json!({ "a": "Yg==" }))
    );
    let other = Location { name: "other".into(), ..release.clone() };
    assert_eq!([&release, &other].map(|it| manifest::is_foreign(&only.body, it)), [false, true]);
    let error = manifest::parse("password: [hunter2", &release).err().unwrap();
    assert!(error.contains("not YAML") && !error.contains("hunter2"), "{error}");
    assert_eq!(
        packed::unpack::<u8>(&packed::pack(&"hunter2").unwrap()),
        Err("it is malformed at column 9".into())
    );
}

#[test]
fn a_circle_of_dependencies_is_named_and_does_not_hold_up_a_removal() {
    let needs = |name: &str, needed: &str| {
        let mut more = deleting();
        more["spec"] = json!({ "dependsOn": [{ "name": needed }] });
        installation(name, name, more)
    };
    let all = [needs("a", "b"), needs("b", "a"), needs("c", "a")];
    assert!(dependencies::before_install(&all[0], &all).unwrap().contains("has a cycle through a"));
    assert_eq!(
        all.each_ref().map(|it| dependencies::before_uninstall(it, &all)),
        [Some("c"), Some("c"), None]
    );
    assert_eq!(dependencies::before_uninstall(&all[0], &all[..2]), None);
}
