//! What is served at each path.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Serialize;

use super::audience::Audience;
use super::{guard, prometheus};
use crate::connector::Lag;
use crate::data::time::Millis;
use crate::runtime::{Holdback, JobSnapshot, JobStatus, Notice};
use crate::session::{Watched, WatchedJob};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/figures.js", SCRIPT, include_str!("page/figures.js")),
    ("/graph.js", SCRIPT, include_str!("page/graph.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/panels.js", SCRIPT, include_str!("page/panels.js")),
    ("/viewport.js", SCRIPT, include_str!("page/viewport.js")),
];

#[derive(Clone)]
pub struct Site {
    pub jobs: Watched,
    pub warnings: fn() -> Vec<Notice>,
    /// The host that the server was started with, if that is on loopback.
    pub local_name: Option<String>,
    pub audience: Arc<Audience>,
}

pub fn router(site: Site) -> Router {
    let router = Router::new()
        .route("/api/jobs", get(jobs))
        .route("/api/jobs/next", get(next_jobs))
        .route("/metrics", get(metrics))
        .route("/health", get(health));
    let router = FILES.into_iter().fold(router, |router, (path, content_type, content)| {
        router.route(path, get(move || std::future::ready(([(CONTENT_TYPE, content_type)], content))))
    });
    router.layer(middleware::from_fn_with_state(site.clone(), guard::guard)).with_state(site)
}

#[derive(Serialize)]
struct Listing {
    version: &'static str,
    /// Whether it is the last, as the server is about to go.
    closed: bool,
    jobs: Vec<ListedJob>,
    warnings: Vec<Notice>,
}

/// A snapshot with what its figures come to.
#[derive(Serialize)]
struct ListedJob {
    is_query: bool,
    rows_read: u64,
    late_rows: u64,
    lag: Lag,
    progress: Option<f64>,
    watermark: Option<Millis>,
    holdback: Option<Holdback>,
    #[serde(flatten)]
    snapshot: JobSnapshot,
}

impl From<WatchedJob> for ListedJob {
    fn from(WatchedJob { watch, is_query }: WatchedJob) -> Self {
        let snapshot = watch.snapshot();
        Self {
            is_query,
            rows_read: snapshot.rows_read(),
            late_rows: snapshot.late_rows(),
            lag: snapshot.lag(),
            progress: snapshot.progress(),
            watermark: snapshot.watermark(),
            holdback: snapshot.holdback(),
            snapshot,
        }
    }
}

async fn jobs(State(site): State<Site>) -> Json<Listing> {
    let closed = site.audience.is_closed();
    let jobs = site.jobs.all().into_iter().map(ListedJob::from).collect();
    Json(Listing { version: env!("CARGO_PKG_VERSION"), closed, jobs, warnings: (site.warnings)() })
}

async fn next_jobs(State(site): State<Site>) -> Json<Listing> {
    site.audience.wait().await;
    jobs(State(site)).await
}

async fn metrics(State(site): State<Site>) -> impl IntoResponse {
    let jobs = site.jobs.all().iter().map(|job| job.watch.snapshot()).collect();
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], prometheus::text(jobs))
}

/// A query's failure is the business of whoever asked it.
async fn health(State(site): State<Site>) -> (StatusCode, String) {
    let jobs = site.jobs.all().into_iter().filter(|job| !job.is_query);
    let troubles = String::from_iter(jobs.filter_map(|WatchedJob { watch, .. }| {
        let status = watch.status.borrow().clone();
        let is_troubled = matches!(status, JobStatus::Restarting | JobStatus::Failed(_));
        is_troubled.then(|| format!("job {} is {}\n", watch.description.id, status.name()))
    }));
    if troubles.is_empty() { (StatusCode::OK, "ok\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, troubles) }
}
