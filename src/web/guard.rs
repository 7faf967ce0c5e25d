//! Keeps other sites in the user's browser away from the page.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::routes::Site;

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub async fn guard(State(site): State<Site>, request: Request, next: Next) -> Response {
    // A site can point its own name at 127.0.0.1, but the browser then still sends that name.
    let is_foreign = |name: &String| request.headers().get_all(header::HOST).iter().any(|host| !is_local(host, name));
    let is_refused = site.local_name.as_ref().is_some_and(is_foreign);
    let mut response = if is_refused {
        (StatusCode::FORBIDDEN, "this page answers only to localhost and to loopback addresses\n").into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Any port will do, as one may be forwarded. `own_name` is the one that the server was started with.
fn is_local(host: &HeaderValue, own_name: &str) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        ["localhost", own_name].iter().any(|known| name.eq_ignore_ascii_case(known))
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
