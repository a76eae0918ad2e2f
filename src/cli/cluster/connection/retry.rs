//! Repeats a request when the API server says how long to wait, as kubectl does.

use std::time::Duration;

use hyper::header::RETRY_AFTER;
use hyper::{Request, Response, StatusCode};
use kube::client::Body;
use tower::retry::Policy;

/// client-go's number.
const MAX_RETRIES: u8 = 10;

/// kube's own policy repeats any 503, which would take minutes for a metrics API that is down.
#[derive(Clone, Default)]
pub struct RetryAfter {
    retries: u8,
}

impl<B, E> Policy<Request<Body>, Response<B>, E> for RetryAfter {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        _: &mut Request<Body>,
        outcome: &mut Result<Response<B>, E>,
    ) -> Option<Self::Future> {
        let response = outcome.as_ref().ok()?;
        let status = response.status();
        let is_busy = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
        self.retries += 1;
        (is_busy && self.retries <= MAX_RETRIES)
            .then(|| tokio::time::sleep(Duration::from_secs(seconds)))
    }

    fn clone_request(&mut self, request: &Request<Body>) -> Option<Request<Body>> {
        let mut copy = Request::new(request.body().try_clone()?);
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        Some(copy)
    }
}
