//! The console, in a real browser. The parts share one browser and one `trimtab up`, and so are one test.

pub mod browser;
mod site;

use fantoccini::key::Key;
use rustix::process::Signal;
use serde_json::json;
use trimtab_testkit::eventually;

use self::{
    browser::{Browser, FOREIGN_HOST},
    site::{Site, pod},
};
use crate::rig::{ADDRESSES, Process, http, trimtab};

const PAGES: [&str; 10] =
    ["overview", "tenants", "queues", "applications", "nodes", "racks", "line", "flink", "fleet", "health"];
const FOCUSED_ROW: &str = "document.activeElement.closest('tr')?.querySelector('a').textContent";
/// An application's id.
const MARKUP: &str = r#""><img src=x onerror=alert(3)>&name=#?"#;

#[tokio::test]
async fn the_console_shows_a_live_cluster_safely_and_by_keyboard() {
    let Some(browser) = Browser::start().await else { return };
    let site = Site::start().await;
    tenants_have_quota_bars(&site, &browser).await;
    let watches = site.watches();
    a_focused_row_keeps_the_focus_while_it_changes_and_moves(&site, &browser).await;
    long_tables_are_paged_filtered_and_sorted_by_keyboard(&site, &browser).await;
    a_loan_shows_on_its_node(&site, &browser).await;
    markup_stays_text(&site, &browser).await;
    no_page_holds_a_credential(&site, &browser).await;
    queues_have_a_history(&site, &browser).await;
    no_page_scrolls_sideways_on_a_phone(&site, &browser).await;
    assert_eq!(site.watches(), watches);
    let of_flink: Vec<_> = watches.iter().filter(|it| it.contains("flinkdeployments")).collect();
    assert_eq!(of_flink, [r#""flinkdeployments.flink.apache.org" "namespaces default""#]);
    a_foreign_host_and_bad_requests_are_refused(&site, &browser).await;
    a_cache_that_cannot_be_trusted_is_named(&site, &browser).await;
    a_standby_and_absent_components_say_so(&site, &browser).await;

    browser.open(&site.console, "nodes").await;
    site.up.signal(Signal::INT).await.ok();
    browser.shows("Trimtab does not answer").await;
}

async fn tenants_have_quota_bars(site: &Site, browser: &Browser) {
    browser.open(&site.console, "tenants").await;
    // The Secret, and its copy in the child.
    browser.shows("acme 1 child company secrets 2 / 8 Applications shop").await;
    assert_eq!(browser.value("document.querySelector('.bar .used').getAttribute('width')").await, "25.0%");
    assert!(!browser.open(&site.console, "tenants?q=sho").await.contains("default"));
    browser.holds("document.querySelectorAll('tbody tr').length", 2).await;
}

async fn a_focused_row_keeps_the_focus_while_it_changes_and_moves(site: &Site, browser: &Browser) {
    site.apply(pod("first", "a-first", "root.batch", 2)).await;
    site.apply(pod("other", "b-other", "root.open", 1)).await;
    site.kubectl("wait pod/first --for=condition=PodScheduled").await.ok();
    site.apply(pod("second", "c-second", "root.batch", 1)).await;
    browser.press("4").await;
    browser.is_at("applications").await;
    browser.shows("c-second default Waiting root.batch 0 / 1").await;
    browser.shows("within its maximum of 2").await;
    browser.holds("document.querySelector('td.text a')?.hash", "#/queues?name=root.batch").await;
    browser.press("/waiting").await;
    browser.holds("document.querySelectorAll('tbody tr').length", 1).await;
    browser.press(&format!("{}{}", Key::Enter, Key::Escape)).await;
    browser.is_at("applications").await;
    assert_eq!(browser.value(FOCUSED_ROW).await, "c-second");

    site.kubectl("delete pod first").await.ok();
    browser.shows("c-second default Running root.batch 1 / 1").await;
    assert_eq!(browser.value(FOCUSED_ROW).await, "c-second");
    assert_eq!(browser.value("document.activeElement.sectionRowIndex").await, 2);
    browser.press(&format!("{}{}", Key::Up, Key::Enter)).await;
    browser.is_at("applications?namespace=default&name=b-other").await;
    browser.shows("other default Bound").await;
}

async fn long_tables_are_paged_filtered_and_sorted_by_keyboard(site: &Site, browser: &Browser) {
    browser.press("5").await;
    browser.shows("1 to 50 of 60").await;
    browser.press("]").await;
    browser.shows("51 to 60 of 60").await;
    let busy = site.kubectl("get pod other -o jsonpath={.spec.nodeName}").await.ok();
    // Its digits are no short cuts while they are typed.
    browser.press(&format!("/{busy}")).await;
    browser.is_at(&format!("nodes?q={busy}")).await;
    assert_eq!(browser.value("document.activeElement.id").await, "filter");
    browser.press(&Key::Escape).await;
    browser.shows("1 to 50 of 60").await;

    let tab_to_the_column = || async {
        browser.press(&Key::Tab).await;
        browser.value("document.activeElement.textContent").await == "Pods"
    };
    eventually("the focus on a column", tab_to_the_column).await;
    browser.press(&Key::Enter).await;
    browser.is_at("nodes?sort=pods").await;
    assert_eq!(browser.value("document.activeElement.dataset.sorted").await, "usual");
    assert_ne!(browser.value("document.querySelector('tbody td.number').textContent").await, "0");

    let ground = "getComputedStyle(document.body).backgroundColor";
    let before = browser.value(ground).await;
    browser.press("p").await;
    browser.shows("Paused").await;
    browser.press("pt?").await;
    assert_ne!(browser.value(ground).await, before);
    browser.shows("Pause or resume").await;
    browser.press(&Key::Escape).await;
}

async fn a_loan_shows_on_its_node(site: &Site, browser: &Browser) {
    let uid = site.kubectl("get node node-7 -o jsonpath={.metadata.uid}").await.ok();
    let now = jiff::Timestamp::now().as_millisecond();
    let window = json!({
        "apiVersion": "titus.netflix.com/v1",
        "kind": "OpportunisticResource",
        "metadata": { "name": "idle", "namespace": "default", "labels": { "node_name": "node-7", "node_uid": uid } },
        "spec": { "capacity": { "cpu": 4 }, "window": { "start": now, "end": now + 3_600_000 } },
    });
    site.apply(window).await;
    browser.open(&site.console, "nodes?only=lending").await;
    browser.shows("CPUs lent 0 of 4 idle on offer").await;
    let mut borrower = pod("short", "short", "root.open", 3);
    borrower["spec"]["activeDeadlineSeconds"] = 300.into();
    site.apply(borrower).await;
    browser.press(&format!("j{}", Key::Enter)).await;
    browser.shows("short default BoundBorrows 3 CPUs").await;
    browser.shows("CPUs lent 3 / 4").await;
}

async fn markup_stays_text(site: &Site, browser: &Browser) {
    let strays = "document.querySelectorAll('main :is(img, [onerror], [onload])').length";
    site.apply(pod("refused-pod", MARKUP, "root.open", 1)).await;
    browser.open(&site.console, "applications?only=waiting").await;
    browser.shows(MARKUP).await;
    browser.shows("<img src=x onerror=alert(1)> see https://…@example.com/why?…").await;
    assert_eq!(browser.value(strays).await, 0);
    browser.press(&format!("j{}", Key::Enter)).await;
    browser.shows("refused-pod default Waiting").await;
    assert!(browser.open(&site.console, "fleet").await.contains("<svg onload=alert(2)>"));
    assert_eq!(browser.value(strays).await, 0);
    assert!(browser.open(&site.console, "nodes?name=%3Cimg%3E").await.contains(r#"knows no node "<img>""#));

    // Were the page to slip, the policy would still hold.
    let slip = browser.client.execute("document.body.innerHTML = '<b>'", Vec::new()).await;
    assert!(slip.unwrap_err().to_string().contains("TrustedHTML"));
    let elsewhere =
        "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin)).length";
    assert_eq!(browser.value(elsewhere).await, 0);
}

async fn no_page_holds_a_credential(site: &Site, browser: &Browser) {
    let role = json!({ "resource": { "cpu": 1, "memory": "1024m" } });
    let job = json!({ "jarURI": "local:///job.jar?sig=hunter2-jar", "args": ["hunter2-argument"], "parallelism": 3 });
    let spec = json!({
        "image": "none", "flinkVersion": "v1_20", "serviceAccount": "default", "job": job,
        "jobManager": role, "taskManager": role,
        "flinkConfiguration": { "s3.secret-key": "hunter2-key", "pipeline.name": "hunter2-name" },
    });
    let metadata = json!({ "name": "refused-job", "namespace": "default" });
    let kind = "FlinkDeployment";
    let object =
        json!({ "apiVersion": "flink.apache.org/v1beta1", "kind": kind, "metadata": metadata, "spec": spec });
    site.apply(object).await;
    eventually("an error that quotes a credential", || async {
        let error = site.kubectl("get flinkdeployment refused-job -o jsonpath={.status.error}").await.ok();
        if error.contains("hunter2-message") { Ok(()) } else { Err(error) }
    })
    .await;
    browser.open(&site.console, "flink?only=troubled").await;
    browser.shows("refused-job default Application Flink 1.20").await;
    browser.shows("Its cluster could not be deployed").await;
    for page in PAGES {
        let data = site.get(&format!("/api/console/{page}"));
        assert!(data["page"]["data"].is_object(), "{data}");
        let text = browser.open(&site.console, page).await;
        assert!(["undefined", "NaN", "null", "[object"].iter().all(|it| !text.contains(it)), "{text}");
        // The second is how the first begins in base64.
        let all = format!("{data} {}", browser.client.source().await.unwrap());
        assert!(!all.contains("hunter2") && !all.contains("aHVudGVy"), "{all}");
    }
    // Nor can a filter tell that one is there.
    assert_eq!(site.get("/api/console/flink?q=hunter2")["page"]["data"]["total"], 0);
}

async fn queues_have_a_history(site: &Site, browser: &Browser) {
    eventually("a sample of the queue in use", || async {
        let data = site.get("/api/console/queues?name=root.batch");
        let (_now, past) = data["page"]["data"]["history"].as_array()?.split_last()?;
        past.iter().any(|it| it["cpu"]["used"] == 1000.0).then_some(())
    })
    .await;
    let text = browser.open(&site.console, "queues?name=root.batch").await;
    assert!(text.contains("Used 1 Waiting 0 Guarantee 1 Maximum 2"), "{text}");
    assert_eq!(browser.value("document.querySelector('.plot .used').getBBox().width > 0").await, true);
}

async fn no_page_scrolls_sideways_on_a_phone(site: &Site, browser: &Browser) {
    browser.client.set_window_size(420, 900).await.unwrap();
    let too_wide = "[document.documentElement, ...document.querySelectorAll('.rows')]\
        .filter((it) => it.scrollWidth > it.clientWidth).length";
    for page in PAGES {
        browser.open(&site.console, page).await;
        assert_eq!(browser.value(too_wide).await, 0, "{page}");
    }
    browser.client.set_window_size(1280, 900).await.unwrap();
}

async fn a_foreign_host_and_bad_requests_are_refused(site: &Site, browser: &Browser) {
    let console = &site.console;
    browser.client.goto(&format!("http://{}/", console.replace("127.0.0.1", FOREIGN_HOST))).await.unwrap();
    browser.shows("this host name is not allowed").await;
    for path in ["/", "/assets/app.js", "/api/console/overview", "/diagnostics", "/ws/v1/partitions"] {
        let status = |host| http(console, &format!("GET {path}"), host).0;
        assert_eq!([console, FOREIGN_HOST].map(status), [200, 403], "{path}");
    }
    assert_eq!(http(console, "POST /api/console/nodes", console).0, 405);
    assert_eq!(http(console, "GET /assets/../mod.rs", console).0, 404);
    assert_eq!(http(console, "GET /api/console/nodes?page=none", console).0, 400);
    assert!(browser.open(console, "nodes?sort=colour").await.contains("Sort must be one of"));
}

async fn a_cache_that_cannot_be_trusted_is_named(site: &Site, browser: &Browser) {
    browser.open(&site.console, "nodes").await;
    let properties = json!({ "errorKinds": "INFORMER_NOT_SYNCED", "type": "node", "percentage": "100" });
    let body = json!({ "actionId": "drill", "properties": properties }).to_string();
    let request =
        json!({ "method": "POST", "headers": { "Content-Type": "application/json" }, "body": body });
    assert_eq!(
        browser.value(&format!("fetch('api/diagnostic/fit/actions', {request}).then((it) => it.ok)")).await,
        true
    );
    browser.shows("The cache of nodes is not synced.").await;
    browser.holds("document.getElementById('pause').textContent", "Stale").await;
    assert!(browser.open(&site.console, "health").await.contains("nodes local Unsynced"));
}

async fn a_standby_and_absent_components_say_so(site: &Site, browser: &Browser) {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": "trimtab-scheduler", "namespace": "trimtab-system" },
        "spec": { "holderIdentity": "another", "leaseDurationSeconds": 3600 },
    });
    site.apply(lease).await;
    let line = format!("run --components scheduler --log-format json {ADDRESSES}");
    let standby = Process::start(&mut trimtab(&line, &site.kubeconfig));
    let console = eventually("its console", || async {
        Some(standby.err().split_once(r#""console":""#)?.1.split_once('"')?.0.to_owned())
    })
    .await;
    let text = browser.open(&console, "queues").await;
    assert!(text.contains("This replica is a standby for scheduler"), "{text}");
    assert!(text.contains("ask the one that holds the scheduler's Lease"), "{text}");
    for (page, component) in [("tenants", "tenancy"), ("flink", "flink"), ("fleet", "fleet-hub")] {
        let text = browser.open(&console, page).await;
        assert!(text.contains(&format!("The component {component} does not run in this process")), "{text}");
    }
    assert!(browser.open(&console, "overview").await.contains("Flink – not in this process"));
}
