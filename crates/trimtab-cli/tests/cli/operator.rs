//! `trimtab why`, `status` and the console for an operator that the binary does not know: the guide's.

#[path = "../../../trimtab/examples/database"]
mod database {
    pub mod api;
    pub mod manager;
    pub mod plan;
}

use serde_json::json;
use trimtab::{Cluster, Manager, webhook::WebhookServer};
use trimtab_testkit::{ControlPlane, eventually};

use self::database::manager::manager;
use crate::{
    console::browser::Browser,
    rig::{finish, trimtab},
};

fn database(name: &str, settings: Option<&str>) -> serde_json::Value {
    let spec = json!({"version": 17, "storage": "1Gi", "settings": settings});
    json!({"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn why_follows_an_object_to_its_child_and_its_pods_and_asks_its_leader() {
    let plane = ControlPlane::builder().start().await.unwrap();
    let build = |cluster: &Cluster, port: u16| {
        let webhooks = WebhookServer::new(([127, 0, 0, 1], port).into()).url("https://127.0.0.1:0");
        manager(Manager::builder("databases", cluster).namespace("dbs").webhook_server(webhooks), 0).unwrap()
    };
    plane.apply(build(&Cluster::offline().unwrap(), 9443).manifests("databases:1").unwrap()).await;
    let shows = async |line: &str, words: &[&str]| {
        eventually(&format!("`{line}` to print {words:#?}"), || async {
            let ended = finish(&mut trimtab(line, plane.kubeconfig())).await;
            let text = ended.out.split_whitespace().collect::<Vec<_>>().join(" ");
            if words.iter().all(|it| text.contains(it)) { Ok(ended.out) } else { Err(ended.out + &ended.err) }
        })
        .await
    };
    for (name, settings) in [("orders", None), ("unset", Some("absent")), ("a.b", None)] {
        plane.apply(database(name, settings)).await;
    }
    shows("why database/orders", &["Nothing that you can see blocks database/orders", "no conditions"]).await;

    let account = plane.config_for("system:serviceaccount:dbs:databases", &[]);
    let operator = build(&Cluster::builder(account).build().unwrap(), 0);
    let ask = async {
        let words = [
            "database/orders in default is blocked: pod/orders-0 has not been processed by the scheduler",
            "State: Ready=False (Waiting)",
            "Cause: statefulset/orders has 0 of 1 pods available",
            "Controller: databases, led by the process at 127.0.0.1:",
            "Last error: none recorded",
        ];
        println!("{}", shows("why databases.example.com orders", &words).await);
        shows("why database/unset", &["is blocked: configmap/absent does not exist."]).await;
        shows(
            "why database/a.b",
            &["database/a.b in default is not ready.", "Failed: apply services", "Next run: in"],
        )
        .await;
        shows("why sts/orders", &["is blocked: pod/orders-0"]).await;
        println!(
            "{}",
            shows(
                "status -n dbs",
                &["databases the process at", "databases.example.com 3", "statefulsets.apps"]
            )
            .await
        );

        let status = finish(&mut trimtab("status -n dbs -o json", plane.kubeconfig())).await.json();
        let Some(browser) = Browser::start().await else { return };
        let console = status["leaders"][0]["at"]["console"].as_str().unwrap();
        for (page, words) in [
            ("health", "databases.example.com"),
            ("overview", "1 failed"),
            ("objects?only=waiting", "waiting for ConfigMap absent"),
            ("objects?namespace=default&name=orders", "waiting for StatefulSet orders"),
            ("objects?namespace=default&name=a.b", "Runs of databases"),
            ("objects?namespace=default&name=gone", "There is no such object"),
        ] {
            browser.open(console, page).await;
            browser.shows(words).await;
        }
    };
    operator.run_until(ask).await.unwrap();
}
