//! What can happen to a workload, and an episode's moves as its seed chooses them.

use std::time::Duration;

use fastrand::Rng;

use super::autoscaler::Eyes;
use super::writers::Writer;

pub const MAXIMUM: i64 = 10;

/// A count, in terms of the one that is live when the move is made.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    Zero,
    Lower(i64),
    Live,
    Higher(i64),
    /// The one that the last deploy asked for.
    Again,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Same,
    New,
    /// The policy denies it.
    Banned,
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    /// With no count, the manifest drops it.
    Deploy {
        by: Writer,
        count: Option<Count>,
        image: Image,
    },
    Scale(Count),
    Autoscale(Count),
    /// A minimum of 0 becomes 1 where the server does not allow it.
    CreateHpa {
        by: Writer,
        minimum: i64,
    },
    /// By one with another name, which comes before the old one goes.
    ReplaceHpa {
        by: Writer,
    },
    DeleteHpa,
    AimHpaElsewhere,
    Minimum(i64),
    Eyes(Eyes),
    Freeze(Count),
    Floor(Count),
    Unfreeze,
    Mode(Option<&'static str>),
    Wait(Duration),
    /// Waits until the guard owes nothing.
    Settle,
}

impl Count {
    pub fn at(self, live: i64, last_ask: i64) -> i64 {
        match self {
            Self::Zero => 0,
            Self::Lower(by) => (live - by).max(live.min(1)),
            Self::Live => live,
            Self::Higher(by) => live + by,
            Self::Again => last_ask,
        }
    }

    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..12) {
            0 => Self::Zero,
            1..4 => Self::Lower(rng.i64(1..4)),
            4..6 => Self::Live,
            6 | 7 => Self::Again,
            _ => Self::Higher(rng.i64(1..9)),
        }
    }
}

pub struct Script {
    pub kind: &'static str,
    pub installer: Writer,
    pub count: i64,
    pub moves: Vec<Move>,
}

impl Script {
    /// Most episodes end with the HPA's deletion, since that is when the guard may write.
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let kind = if rng.bool() { "Deployment" } else { "StatefulSet" };
        let usual = Writer::any(rng);
        let (mut moves, mut has_hpa) = (Vec::new(), true);
        // The commit that turns autoscaling on, or one that only takes the count out.
        if rng.u8(..5) == 0 {
            moves.push(Move::Deploy { by: usual, count: None, image: image(rng) });
            has_hpa = rng.bool();
        }
        if has_hpa {
            moves.push(create_hpa(rng, usual));
        }
        for _ in 0..rng.u8(2..9) {
            moves.extend(pause(rng));
            let by = if rng.u8(..4) == 0 { Writer::any(rng) } else { usual };
            let next = if has_hpa { with_hpa(rng, by) } else { without_hpa(rng, by) };
            has_hpa ^=
                matches!(next, Move::DeleteHpa | Move::AimHpaElsewhere | Move::CreateHpa { .. });
            moves.push(next);
            // What a blind HPA lets through, and whether that can be taken back.
            if matches!(next, Move::Eyes(_)) && rng.bool() {
                for count in [Count::Higher(rng.i64(1..9)), Count::Lower(rng.i64(1..9))] {
                    moves.push(Move::Deploy { by, count: Some(count), image: image(rng) });
                }
            }
        }
        if has_hpa && rng.u8(..8) > 0 {
            moves.extend(pause(rng));
            moves.push(Move::DeleteHpa);
        } else if has_hpa {
            moves.extend([Move::Settle, Move::Autoscale(Count::any(rng))]);
        }
        Self { kind, installer: usual, count: rng.i64(2..7), moves }
    }
}

/// On either side of the guard's 3 s wait and of its 10 s to lower a count.
fn pause(rng: &mut Rng) -> Option<Move> {
    let milliseconds = match rng.u8(..20) {
        0..8 => return None,
        8..11 => rng.u64(10..500),
        11..19 => rng.u64(2_100..3_600),
        _ => rng.u64(9_000..14_000),
    };
    Some(Move::Wait(Duration::from_millis(milliseconds)))
}

fn image(rng: &mut Rng) -> Image {
    match rng.u8(..15) {
        0 => Image::Banned,
        1..6 => Image::New,
        _ => Image::Same,
    }
}

fn deploy(rng: &mut Rng, by: Writer) -> Move {
    let count = (rng.u8(..8) > 0).then(|| Count::any(rng));
    Move::Deploy { by, count, image: image(rng) }
}

fn create_hpa(rng: &mut Rng, by: Writer) -> Move {
    Move::CreateHpa { by, minimum: rng.choice([0, 0, 1, 2]).unwrap() }
}

fn with_hpa(rng: &mut Rng, by: Writer) -> Move {
    match rng.u8(..44) {
        0..19 => deploy(rng, by),
        19 | 20 => Move::Scale(Count::any(rng)),
        21..24 => Move::Autoscale(Count::any(rng)),
        24 | 25 => Move::Autoscale(Count::Zero),
        26..29 => Move::DeleteHpa,
        29 => Move::ReplaceHpa { by },
        30 => Move::AimHpaElsewhere,
        31 | 32 => Move::Minimum(rng.i64(3..=MAXIMUM)),
        33 | 34 => Move::Eyes(Eyes::MetricBroken),
        35 => Move::Eyes(Eyes::SecondMetricBroken),
        36 => Move::Eyes(Eyes::ScaleUpDisabled),
        37 => Move::Eyes(Eyes::Open),
        38 => Move::Freeze(Count::any(rng)),
        39 => Move::Floor(Count::any(rng)),
        40 => Move::Unfreeze,
        41 => Move::Mode(rng.choice([Some("off"), Some("audit")]).unwrap()),
        42 => Move::Mode(rng.choice([Some("enforce"), None]).unwrap()),
        _ => Move::Settle,
    }
}

fn without_hpa(rng: &mut Rng, by: Writer) -> Move {
    match rng.u8(..10) {
        0..4 => deploy(rng, by),
        4 => Move::Scale(Count::any(rng)),
        5..8 => create_hpa(rng, by),
        _ => Move::Settle,
    }
}
