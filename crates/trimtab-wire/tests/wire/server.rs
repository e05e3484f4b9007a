//! Against a real API server, every built-in kind reads the same through protobuf as through JSON.

use std::collections::BTreeSet;

use futures::StreamExt;
use http::{Method, Request};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::Client;
use kube::client::Body;
use kube::core::{ApiResource, discovery::Scope};
use serde_json::{Value, json};
use trimtab_testkit::{ControlPlane, eventually, missing_part};
use trimtab_wire::{Encoding, EventKind, Format, Object, WatchDecoder};

use crate::encode::ENCODINGS;
use crate::framing::read_list;

/// Their Go types are not in `k8s.io/api`, so they are read as JSON.
const OUTSIDE_THE_TABLE: [&str; 2] = ["APIService", "CustomResourceDefinition"];

const METADATA_ONLY: [&str; 2] =
    [";as=PartialObjectMetadata;g=meta.k8s.io;v=v1", ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"];

const NAMESPACE: &str = "wire";

struct Server {
    client: Client,
    minor: u32,
}

/// A kind to read, and how to ask for it.
struct Reading<'a> {
    server: &'a Server,
    format: Format,
    /// Parameters of the media type, for an object and for a list.
    conversion: [&'a str; 2],
}

impl Server {
    async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<&Value>,
    ) -> http::Response<Body> {
        let content =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("accept", accept)
            .header("content-type", content);
        let body = body.map_or_else(Vec::new, |body| body.to_string().into_bytes());
        self.client.send(request.body(body.into()).unwrap()).await.unwrap()
    }

    async fn write(&self, method: Method, path: &str, body: &Value) -> Result<(), String> {
        let response = self.send(method, path, "application/json", Some(body)).await;
        let succeeded = response.status().is_success();
        let reply = response.into_body().collect_bytes().await.unwrap();
        if succeeded { Ok(()) } else { Err(format!("{path}: {}", String::from_utf8_lossy(&reply))) }
    }

    fn reading(&self, encoding: Encoding, api_version: &str, kind: &str) -> Reading<'_> {
        let format = match encoding {
            Encoding::Protobuf => Format::protobuf(api_version, kind)
                .unwrap_or_else(|| panic!("{kind} is not in the table"))
                .for_minor(self.minor),
            _ => Format::json(api_version, kind),
        };
        let conversion = if kind == "PartialObjectMetadata" { METADATA_ONLY } else { ["", ""] };
        Reading { server: self, format, conversion }
    }

    /// Every version of every kind that can be listed, with the path of its collection.
    async fn listable(&self) -> Vec<(ApiResource, String)> {
        let discovery = kube::Discovery::new(self.client.clone()).run().await.unwrap();
        let versions =
            discovery.groups().flat_map(|group| group.versions().map(|name| group.versioned_resources(name)));
        let listable = versions.flatten().filter(|(_, can)| can.supports_operation("list"));
        let with_path = listable.map(|(kind, can)| {
            let root = if kind.group.is_empty() { "api" } else { "apis" };
            let scope = if can.scope == Scope::Namespaced {
                format!("namespaces/{NAMESPACE}/")
            } else {
                String::new()
            };
            let path = format!("/{root}/{}/{scope}{}", kind.api_version, kind.plural);
            (kind, path)
        });
        with_path.collect()
    }

    /// Creates the samples of the kinds that this server has, and gives them their status.
    async fn load(&self, kinds: &[(ApiResource, String)]) {
        let mut failures = Vec::new();
        for mut sample in serde_saphyr::from_multiple::<Value>(include_str!("kinds.yaml")).unwrap() {
            let is_its =
                |kind: &ApiResource| sample["apiVersion"] == kind.api_version && sample["kind"] == kind.kind;
            let Some((_, path)) = kinds.iter().find(|(kind, _)| is_its(kind)) else {
                eprintln!("this server has no {} {}", sample["apiVersion"], sample["kind"]);
                continue;
            };
            let name = sample["metadata"]["name"].as_str().unwrap_or("sample").to_owned();
            sample["metadata"]["name"] = name.clone().into();
            sample["metadata"]["labels"]["sample"] = "yes".into();
            sample["metadata"]["annotations"]["note"] = "<é> \"quoted\"\n".into();
            let status = sample.as_object_mut().unwrap().remove("status");
            failures.extend(self.write(Method::POST, path, &sample).await.err());
            if let Some(status) = status {
                let (path, body) = (format!("{path}/{name}/status"), json!({"status": status}));
                failures.extend(self.write(Method::PATCH, &path, &body).await.err());
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

impl Reading<'_> {
    async fn open(&self, path: &str, is_list: bool) -> Body {
        let media = match self.format.encoding() {
            Encoding::Protobuf => "application/vnd.kubernetes.protobuf",
            _ => "application/json",
        };
        let accept = [media, self.conversion[usize::from(is_list)]].concat();
        self.server.send(Method::GET, path, &accept, None).await.into_body()
    }

    /// Decodes as the cache does: from the stored form.
    fn value(&self, object: Object) -> Value {
        let mut stored = Vec::new();
        object.normalize(true, &mut stored).unwrap_or_else(|error| panic!("{:?}: {error}", self.format));
        let value: Value = Object::new(&self.format, &stored).decode().unwrap();
        assert_eq!(object.header().unwrap().name, value["metadata"]["name"].as_str().unwrap_or(""));
        value
    }

    async fn get_as<T>(&self, path: &str, read: impl FnOnce(Object) -> T) -> T {
        let body = self.open(path, false).await.collect_bytes().await.unwrap();
        read(Object::from_body(&self.format, &body).unwrap_or_else(|error| panic!("{path}: {error}")))
    }

    async fn get(&self, path: &str) -> Value {
        self.get_as(path, |object| self.value(object)).await
    }

    /// Lists in pages of ten.
    async fn list(&self, path: &str) -> Vec<Value> {
        let (mut values, mut token) = (Vec::new(), Some(String::new()));
        while let Some(next) = token {
            let body = self
                .open(&format!("{path}?limit=10&continue={next}"), true)
                .await
                .collect_bytes()
                .await
                .unwrap();
            let (items, meta) = read_list(self.format.encoding(), body.chunks(1000)).unwrap();
            assert!(meta.resource_version.parse::<u64>().is_ok(), "{path}: {meta:?}");
            values.extend(items.iter().map(|item| self.value(Object::new(&self.format, item))));
            token = meta.continue_token;
        }
        values
    }

    async fn first_event(&self, path: &str, query: &str) -> (EventKind, Value) {
        let mut body = self.open(&format!("{path}?watch=1&timeoutSeconds=30&{query}"), false).await;
        let mut decoder = WatchDecoder::new(self.format.encoding());
        loop {
            let frame = body.frame().await.unwrap_or_else(|| panic!("{path}: no event")).unwrap();
            decoder.push(frame.data_ref().unwrap());
            if let Some(event) = decoder.next_event().unwrap() {
                return (event.kind, self.value(Object::new(&self.format, event.object)));
            }
        }
    }

    /// The sample by watch and by get, then the whole collection by list.
    async fn all(&self, path: &str) -> Vec<Value> {
        let mut listed = self.list(path).await;
        let sample = listed.iter().find(|object| object["metadata"]["labels"]["sample"] == "yes");
        let name =
            &sample.unwrap_or_else(|| panic!("kinds.yaml has no sample for {path}"))["metadata"]["name"];
        let got = self.get(&format!("{path}/{}", name.as_str().unwrap())).await;
        let (kind, watched) = self
            .first_event(
                path,
                &format!("resourceVersion=0&fieldSelector=metadata.name%3D{}", name.as_str().unwrap()),
            )
            .await;
        assert_eq!(kind, EventKind::Added, "{watched}");
        listed.extend([got, watched]);
        listed
    }
}

async fn compare(server: &Server, api_version: &str, kind: &str, path: &str) {
    let [json, protobuf] = ENCODINGS.map(|encoding| server.reading(encoding, api_version, kind));
    let versions = |objects: &[Value]| -> Vec<_> {
        objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect()
    };
    // The server itself changes a few objects, such as a flow schema's status.
    let (expected, found) = eventually(&format!("{path} to hold still"), || async {
        let (expected, found) = (json.all(path).await, protobuf.all(path).await);
        (versions(&expected) == versions(&found)).then_some((expected, found))
    })
    .await;
    for (expected, found) in expected.iter().zip(&found) {
        assert!(expected == found, "{path}\n    JSON: {expected}\nprotobuf: {found}");
    }
}

async fn compare_kind(server: &Server, ApiResource { api_version, kind, .. }: ApiResource, path: String) {
    if kind == "ComponentStatus" {
        // It has no watch, and a list makes the server probe fixed ports that are not this test's.
        let [json, protobuf] = ENCODINGS.map(|encoding| server.reading(encoding, &api_version, &kind));
        let path = format!("{path}/etcd-0");
        let expected = json.get(&path).await;
        assert_eq!(expected["metadata"]["name"], "etcd-0");
        assert_eq!(protobuf.get(&path).await, expected);
        return;
    }
    if !OUTSIDE_THE_TABLE.contains(&kind.as_str()) {
        compare(server, &api_version, &kind, &path).await;
    }
    compare(server, "meta.k8s.io/v1", "PartialObjectMetadata", &path).await;
}

async fn compare_typed<T: serde::de::DeserializeOwned + PartialEq + std::fmt::Debug>(
    server: &Server,
    kind: &str,
) {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/{}s/sample", kind.to_lowercase());
    let expected: T = server.client.request(Request::get(&path).body(Vec::new()).unwrap()).await.unwrap();
    for encoding in ENCODINGS {
        let reading = server.reading(encoding, "v1", kind);
        assert_eq!(reading.get_as(&path, |object| object.decode::<T>().unwrap()).await, expected);
    }
}

async fn compare_failures(server: &Server) {
    let [mut json, mut protobuf] = ENCODINGS.map(|encoding| server.reading(encoding, "v1", "Status"));
    let absent = "/api/v1/namespaces/absent";
    let not_found = json.get(absent).await;
    assert_eq!((&not_found["code"], &not_found), (&json!(404), &protobuf.get(absent).await));

    // The server began to cache the sample's custom kind long after version 1.
    let custom = "/apis/example.com/v1/samples";
    (json.conversion, protobuf.conversion) = (METADATA_ONLY, METADATA_ONLY);
    eventually("the custom kind's cache", || async {
        server
            .send(Method::GET, &format!("{custom}?watch=1"), "application/json", None)
            .await
            .status()
            .is_success()
    })
    .await;
    let expired = json.first_event(custom, "resourceVersion=1").await;
    assert_eq!((expired.0, &expired.1["code"]), (EventKind::Error, &json!(410)));
    assert_eq!(protobuf.first_event(custom, "resourceVersion=1").await, expired);
}

async fn compare_bookmarks(server: &Server) {
    let query = "sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan&labelSelector=absent";
    let mut bookmarks = Vec::new();
    for encoding in ENCODINGS {
        let (kind, mut bookmark) =
            server.reading(encoding, "v1", "Pod").first_event("/api/v1/pods", query).await;
        assert_eq!(kind, EventKind::Bookmark);
        assert!(bookmark["metadata"]["resourceVersion"].take().is_string());
        bookmarks.push(bookmark);
    }
    assert_eq!(bookmarks[0], bookmarks[1]);
}

#[tokio::test]
async fn every_built_in_kind_reads_the_same_in_both_encodings() {
    // Without controllers, the samples stay as they were written.
    let plane = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    let minor =
        plane.client().apiserver_version().await.unwrap().minor.trim_end_matches('+').parse().unwrap();
    let server = Server { client: plane.client(), minor };
    let kinds = server.listable().await;
    server.load(&kinds).await;

    // Each read waits for the server's cache to catch up, so several run at once.
    let each = |(kind, path): &(ApiResource, String)| compare_kind(&server, kind.clone(), path.clone());
    futures::stream::iter(&kinds).for_each_concurrent(8, each).await;
    let outside = kinds.iter().filter(|(kind, _)| Format::protobuf(&kind.api_version, &kind.kind).is_none());
    let outside: BTreeSet<_> = outside.map(|(kind, _)| kind.kind.as_str()).collect();
    assert_eq!(outside, OUTSIDE_THE_TABLE.into());
    assert!(kinds.len() > 50, "discovery found only {} kinds", kinds.len());

    compare_typed::<Pod>(&server, "Pod").await;
    compare_typed::<Secret>(&server, "Secret").await;
    compare_failures(&server).await;
    if plane.supports_streaming_lists() {
        compare_bookmarks(&server).await;
    } else {
        missing_part("an etcd that can serve streaming lists, for its last check only");
    }
}
