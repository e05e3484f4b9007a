//! The web page's files, which are compiled in, and the policy that lets it load nothing else.

/// Trusted types make the browser refuse any text that a script would turn into markup.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "icon.svg",
    "base.css",
    "parts.css",
    "app.js",
    "chart.js",
    "dom.js",
    "format.js",
    "keys.js",
    "parts.js",
    "route.js",
    "table.js",
    "pages/applications.js",
    "pages/fleet.js",
    "pages/flink.js",
    "pages/health.js",
    "pages/nodes.js",
    "pages/overview.js",
    "pages/queues.js",
    "pages/tenants.js",
];

/// The type and content of the file at a request's path.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix("/assets/")? };
    let (name, content) = FILES.iter().find(|it| it.0 == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((content_type, content))
}
