//! The three states of a writer. Only one that still asks is a risk.

use serde::{Serialize, Serializer};

use super::is_one_off;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    LastApplied,
    HelmRelease,
    FieldOwner,
    Records,
    Events,
}

/// A writer that still asks for a count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Risk {
    pub writer: String,
    /// The count that it would set, where that is known.
    pub replicas: Option<i32>,
    pub evidence: Evidence,
    /// It deploys the workload, as opposed to scaling it or editing it once.
    #[serde(skip)]
    pub deploys: bool,
}

/// A writer that may or may not still ask for a count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UnknownWriter {
    pub writer: String,
    #[serde(rename = "wouldTell")]
    pub lack: MissingEvidence,
    /// The count that it asked for when it was last seen to.
    #[serde(rename = "lastAsked", skip_serializing_if = "Option::is_none")]
    pub last_asked: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingEvidence {
    Release,
    Deploy,
    Drop,
    Records,
}

impl MissingEvidence {
    pub fn would_tell(self) -> &'static str {
        match self {
            Self::Release => "the right to list the Secrets in which Helm keeps the release",
            Self::Deploy => "its next deploy that changes the workload",
            Self::Drop => {
                "its next deploy that changes the workload, since an apply that only drops the \
                 count may leave no trace"
            }
            Self::Records => "the guard's records of the next reset, in mode audit or enforce",
        }
    }
}

impl Serialize for MissingEvidence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.would_tell().serialize(serializer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    StillAsks,
    Fixed,
    NotKnown,
}

/// The writers of one workload, by their state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standings {
    pub at_risk: Vec<Risk>,
    pub fixed: Vec<String>,
    pub not_known: Vec<UnknownWriter>,
}

impl Standings {
    /// The state of the workload as a whole.
    pub fn state(&self) -> State {
        if !self.at_risk.is_empty() {
            State::StillAsks
        } else if self.not_known.is_empty() && !self.fixed.is_empty() {
            State::Fixed
        } else {
            State::NotKnown
        }
    }

    pub(super) fn add(&mut self, writer: &str, standing: Standing) {
        let (deploys, writer) = (!is_one_off(writer), writer.to_owned());
        match standing {
            Standing::Asks(replicas, evidence) => {
                self.at_risk.push(Risk { writer, replicas, evidence, deploys });
            }
            Standing::Scales(replicas, evidence) => {
                self.at_risk.push(Risk { writer, replicas, evidence, deploys: false });
            }
            Standing::Fixed => self.fixed.push(writer),
            Standing::HasAsked(last_asked) => {
                let lack = MissingEvidence::Drop;
                self.not_known.push(UnknownWriter { writer, lack, last_asked });
            }
            Standing::NotKnown(lack) => {
                self.not_known.push(UnknownWriter { writer, lack, last_asked: None });
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Asks(Option<i32>, Evidence),
    /// It asks through `/scale`.
    Scales(Option<i32>, Evidence),
    Fixed,
    /// A server-side applier that did ask, and may have stopped unseen.
    HasAsked(Option<i32>),
    NotKnown(MissingEvidence),
}
