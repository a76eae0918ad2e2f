//! Why a record was not stored, by what is to be done about it.

use kube::core::Status;

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    /// What the log says of it.
    pub error: anyhow::Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Another guard pod wrote first.
    Conflict,
    /// The API server cannot be reached, or cannot take a write now.
    Outage,
    /// The write was turned down, perhaps not for good.
    Rejected,
    /// The same write would fail again.
    Hopeless,
}

impl Failure {
    pub fn new(cause: Cause, error: impl Into<anyhow::Error>) -> Self {
        Self { cause, error: error.into() }
    }

    pub fn because(cause: Cause, words: impl Into<String>) -> Self {
        Self::new(cause, anyhow::Error::msg(words.into()))
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let cause = match &error {
            kube::Error::Api(status) => cause_of(status),
            kube::Error::BuildRequest(_) | kube::Error::HttpError(_) => Cause::Hopeless,
            kube::Error::SerdeError(_) => Cause::Rejected,
            _ => Cause::Outage,
        };
        Self::new(cause, error)
    }
}

fn cause_of(status: &Status) -> Cause {
    let details = status.details.as_ref();
    let mut causes = details.iter().flat_map(|details| &details.causes);
    match status.code {
        409 => Cause::Conflict,
        400 | 413 | 422 => Cause::Hopeless,
        403 if causes.any(|cause| cause.reason == "NamespaceTerminating") => Cause::Hopeless,
        // The API server gives a full quota no cause of its own.
        403 if status.message.contains("exceeded quota") => Cause::Hopeless,
        404 if details.is_some_and(|details| details.kind == "namespaces") => Cause::Hopeless,
        401..=428 => Cause::Rejected,
        _ => Cause::Outage,
    }
}
