//! The web page's files, which are compiled in, and the policy that lets it load nothing else.

use std::fmt::Write;

use axum::body::Bytes;

use crate::page::Page;

/// Trusted types make the browser refuse any text that a script would turn into markup.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "icon.svg",
    "base.css",
    "parts.css",
    "charts.css",
    "narrow.css",
    "app.js",
    "chart.js",
    "dom.js",
    "format.js",
    "keys.js",
    "parts.js",
    "route.js",
    "summary.js",
    "table.js",
    "pages/health.js",
    "pages/overview.js",
];

/// The path, type and content of every file, given each component's name and pages.
pub fn all<'a>(pages: impl Iterator<Item = (&'a str, &'a Page)>) -> Vec<(String, &'static str, Bytes)> {
    let mut files: Vec<_> =
        FILES.iter().map(|&(name, content)| (name.to_owned(), Bytes::from(content))).collect();
    let mut index = String::from("export const COMPONENT_PAGES = [];\n");
    for (component, Page { name, title, script }) in pages {
        files.push((format!("pages/{name}.js"), Bytes::from(*script)));
        let _ = writeln!(
            index,
            "import * as {name} from './pages/{name}.js';\n\
             COMPONENT_PAGES.push({{ name: {name:?}, title: {title:?}, component: {component:?}, \
             draw: {name}.{name}, summary: {name}.summary }});"
        );
    }
    files.push(("components.js".into(), index.into()));
    let typed = |(name, content): (String, Bytes)| match name.rsplit('.').next() {
        Some("html") => ("/".into(), "text/html; charset=utf-8", content),
        Some("css") => (format!("/assets/{name}"), "text/css; charset=utf-8", content),
        Some("svg") => (format!("/assets/{name}"), "image/svg+xml", content),
        _ => (format!("/assets/{name}"), "text/javascript; charset=utf-8", content),
    };
    files.into_iter().map(typed).collect()
}
