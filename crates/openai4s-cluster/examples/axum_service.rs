//! An HTTP service that runs commands on a cluster. It can be killed and started again at any time.
//!
//! ```text
//! export SERVICE_TOKEN=$(openssl rand -hex 16)
//! cargo run --example axum_service -- ~/.openai4s 8080 &
//! curl localhost:8080/runs --oauth2-bearer "$SERVICE_TOKEN" -H 'Idempotency-Key: first' \
//!     --json '{"command": ["hostname"]}'
//! ```
//!
//! | Route | Does |
//! |---|---|
//! | `POST /runs` | Submits the request in the body, once for each `Idempotency-Key` |
//! | `GET /runs/{run}` | Returns the run's status |
//! | `GET /runs/{run}/events` | Streams its statuses as server-sent events, until it has ended |
//! | `GET /runs/{run}/stdout` | Streams its output |
//! | `DELETE /runs/{run}` | Cancels it, and returns its final status |
//! | `GET /metrics` | Returns the counters |
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]

use std::env;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use axum::body::Body;
use axum::extract::rejection::JsonRejection;
use axum::extract::{self, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use openai4s_cluster::{
    Cluster, Error, Metrics, Request, RunHandle, Status, Stream, SubmitOutcome,
};
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

type AnyError = Box<dyn std::error::Error>;

pub(crate) fn main() -> Result<ExitCode, AnyError> {
    // Jobs run this same program as their worker, so this comes before the runtime starts.
    if let Some(code) = openai4s_cluster::worker_entry() {
        return Ok(code);
    }
    let [data_folder, port] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: axum_service DATA_DIR PORT".into());
    };
    // Every user of a login node can connect to its loopback address.
    let token = env::var("SERVICE_TOKEN").ok().filter(|token| !token.is_empty());
    let token = token.ok_or("set SERVICE_TOKEN to the token that clients must send")?;
    let cluster = Cluster::builder(data_folder).build()?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let app = app(cluster, &token).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?)).await?;
        println!("listening on {}", listener.local_addr()?);
        axum::serve(listener, app).await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Takes up the runs that an earlier process left, and returns the routes.
pub(crate) async fn app(cluster: Cluster, token: &str) -> Result<Router, Error> {
    for handle in cluster.watch_live().await? {
        match handle {
            Ok(handle) => follow(handle),
            Err(error) => eprintln!("cannot watch a run: {error}"),
        }
    }
    Ok(Router::new()
        .route("/runs", post(submit))
        .route("/runs/{run}", get(status).delete(cancel))
        .route("/runs/{run}/events", get(events))
        .route("/runs/{run}/stdout", get(stdout))
        .route("/metrics", get(metrics))
        .layer(middleware::from_fn_with_state(format!("Bearer {token}"), authorize))
        .with_state(cluster))
}

/// Keeps a run watched until it has ended, so that it is retried even if no client asks about it.
fn follow(handle: RunHandle) {
    tokio::spawn(async move {
        if let Err(error) = handle.ended().await {
            eprintln!("cannot follow {}: {error}", handle.id());
        }
    });
}

async fn authorize(
    State(expected): State<String>,
    request: extract::Request,
    next: Next,
) -> Result<Response, Refusal> {
    let given = request.headers().get(header::AUTHORIZATION);
    if given.is_some_and(|given| given.as_bytes().ct_eq(expected.as_bytes()).into()) {
        return Ok(next.run(request).await);
    }
    Err(Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", "send the service's bearer token"))
}

async fn submit(
    State(cluster): State<Cluster>,
    headers: HeaderMap,
    body: Result<Json<Request>, JsonRejection>,
) -> Result<Response, Refusal> {
    let Json(request) = body.map_err(|it| Refusal::invalid(&it.body_text()))?;
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
    let key = key.ok_or_else(|| Refusal::invalid("send an Idempotency-Key header"))?;
    let request = request.key(key.parse()?);

    // axum drops this handler if the client hangs up. The task goes on, so the run is still watched.
    let task = tokio::spawn(async move {
        let submitted = cluster.submit_async(&request).await?;
        follow(cluster.watch_async(&submitted.run).await?);
        Ok::<_, Error>(submitted)
    });
    let submitted = task.await.map_err(|panic| {
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", &panic.to_string())
    })??;
    let is_repeat = submitted.outcome == SubmitOutcome::Existing;
    let code = if is_repeat { StatusCode::OK } else { StatusCode::CREATED };
    Ok((code, Json(submitted)).into_response())
}

async fn status(
    State(cluster): State<Cluster>,
    Path(run): Path<String>,
) -> Result<Json<Status>, Refusal> {
    Ok(Json(cluster.watch_async(&run.parse()?).await?.status()))
}

async fn events(
    State(cluster): State<Cluster>,
    Path(run): Path<String>,
) -> Result<Response, Refusal> {
    let events = cluster.watch_async(&run.parse()?).await?.events().map(|event| match event {
        Ok(event) => sse::Event::default().json_data(event),
        Err(error) => sse::Event::default().event("error").json_data(error),
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

async fn stdout(State(cluster): State<Cluster>, Path(run): Path<String>) -> Result<Body, Refusal> {
    Ok(Body::from_stream(cluster.watch_async(&run.parse()?).await?.output(Stream::Stdout)))
}

async fn cancel(
    State(cluster): State<Cluster>,
    Path(run): Path<String>,
) -> Result<Json<Status>, Refusal> {
    Ok(Json(cluster.cancel_async(&run.parse()?).await?))
}

async fn metrics(State(cluster): State<Cluster>) -> Json<Metrics> {
    Json(cluster.metrics())
}

/// An error response, whose body is `{"error": CODE, "message": TEXT}`.
struct Refusal(StatusCode, serde_json::Value);

impl Refusal {
    fn new(status: StatusCode, code: &str, message: &str) -> Self {
        Self(status, json!({ "error": code, "message": message }))
    }

    fn invalid(message: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = StatusCode::from_u16(error.kind().http_status());
        Self(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), json!(error))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
