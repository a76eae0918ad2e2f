//! Reads request bodies within a limit on each, on all together, and on time.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::admission::MAX_REVIEW_BYTES;
use crate::text;

/// Two of the largest reviews, and the reserve.
const MAX_BYTES_IN_FLIGHT: usize = 2 * MAX_REVIEW_BYTES + RESERVE;
/// Two objects of the largest size that etcd stores, and the reserve.
const MAX_STRANGERS_BYTES: usize = (4 << 20) + RESERVE;
/// Only ordinary reviews may use this much, so that large ones cannot crowd them out.
const RESERVE: usize = 8 << 20;
const ORDINARY_REVIEW_BYTES: usize = 256 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Closing on unread data resets the connection, and the sender might never see why.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Rejection {
    TooLarge,
    Overloaded,
    TooSlow,
    Malformed(String),
}

impl Rejection {
    pub const CAUSES: [&str; 4] = ["too-large", "overloaded", "too-slow", "malformed"];

    pub fn malformed(error: &anyhow::Error) -> Self {
        Self::Malformed(text::plain(&text::clip(&format!("{error:#}"), 512)).into_owned())
    }

    /// The status, the metric's label and the message.
    pub fn describe(&self) -> (StatusCode, &'static str, &str) {
        let [too_large, overloaded, too_slow, malformed] = Self::CAUSES;
        match self {
            Self::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, too_large, "the review is larger than 16 MiB")
            }
            Self::Overloaded => {
                (StatusCode::SERVICE_UNAVAILABLE, overloaded, "too many review bytes are in flight")
            }
            Self::TooSlow => {
                (StatusCode::REQUEST_TIMEOUT, too_slow, "the body did not arrive within 10 seconds")
            }
            Self::Malformed(cause) => (StatusCode::BAD_REQUEST, malformed, cause),
        }
    }
}

pub struct Budget(Semaphore);

/// A body, which counts against the budget until it is dropped.
pub struct Charged<'a> {
    pub bytes: Vec<u8>,
    charge: SemaphorePermit<'a>,
}

impl Budget {
    pub fn for_api_server() -> Self {
        Self(Semaphore::new(MAX_BYTES_IN_FLIGHT))
    }

    /// Apart, so that whoever lacks the secret path cannot use up the API server's.
    pub fn for_strangers() -> Self {
        Self(Semaphore::new(MAX_STRANGERS_BYTES))
    }

    pub async fn read(&self, body: Body) -> Result<Charged<'_>, Rejection> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut chunks = body.into_data_stream();
        let read = timeout(BODY_TIMEOUT, self.collect(&mut chunks, declared))
            .await
            .map_err(|_| Rejection::TooSlow)?;
        if matches!(read, Err(Rejection::TooLarge | Rejection::Overloaded)) {
            tokio::spawn(timeout(
                LINGER,
                async move { while let Some(Ok(_)) = chunks.next().await {} },
            ));
        }
        read
    }

    async fn collect(
        &self,
        chunks: &mut BodyDataStream,
        declared: usize,
    ) -> Result<Charged<'_>, Rejection> {
        if declared > MAX_REVIEW_BYTES {
            return Err(Rejection::TooLarge);
        }
        let mut body = Charged { bytes: Vec::new(), charge: self.charge(0, 0)? };
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| {
                Rejection::malformed(&anyhow::Error::new(error).context("the body is cut short"))
            })?;
            let length = body.bytes.len() + chunk.len();
            if length > MAX_REVIEW_BYTES {
                return Err(Rejection::TooLarge);
            }
            // Room is paid for as bytes arrive, so a sender must spend what it holds.
            let paid = body.charge.num_permits();
            if length > paid {
                let room = (length * 2)
                    .min(if declared > 0 { declared } else { MAX_REVIEW_BYTES })
                    .max(length);
                body.charge.merge(self.charge(room - paid, room)?);
                body.bytes.reserve_exact(room - body.bytes.len());
            }
            body.bytes.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn charge(&self, bytes: usize, body_bytes: usize) -> Result<SemaphorePermit<'_>, Rejection> {
        if body_bytes > ORDINARY_REVIEW_BYTES && self.0.available_permits() < bytes + RESERVE {
            return Err(Rejection::Overloaded);
        }
        let permit =
            u32::try_from(bytes).ok().and_then(|bytes| self.0.try_acquire_many(bytes).ok());
        permit.ok_or(Rejection::Overloaded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(bytes: usize) -> Body {
        vec![b' '; bytes].into()
    }

    #[tokio::test]
    async fn large_bodies_leave_room_for_ordinary_ones_and_give_theirs_back() {
        let budget = Budget::for_api_server();
        let held = [
            budget.read(body(MAX_REVIEW_BYTES)).await.unwrap(),
            budget.read(body(MAX_REVIEW_BYTES)).await.unwrap(),
        ];
        assert!(matches!(budget.read(body(1 << 20)).await, Err(Rejection::Overloaded)));
        assert_eq!(budget.read(body(17_000)).await.unwrap().bytes.len(), 17_000);
        drop(held);
        assert_eq!(budget.0.available_permits(), MAX_BYTES_IN_FLIGHT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_of_unknown_length_is_bounded_in_size_and_time() {
        let budget = Budget::for_api_server();
        let endless = futures::stream::repeat_with(|| anyhow::Ok(vec![0; 1 << 20])).take(100);
        assert!(matches!(budget.read(Body::from_stream(endless)).await, Err(Rejection::TooLarge)));
        let stalled = futures::stream::pending::<anyhow::Result<Vec<u8>>>();
        assert!(matches!(budget.read(Body::from_stream(stalled)).await, Err(Rejection::TooSlow)));
    }
}
