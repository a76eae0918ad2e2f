//! What can happen to a workload, and an episode's moves as its seed chooses them.

use std::time::Duration;

use fastrand::Rng;

use super::writers::Writer;

pub const MAXIMUM: i64 = 10;

/// A count, in terms of the one that is live when the move is made.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    Zero,
    Lower(i64),
    Live,
    Higher(i64),
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    /// With no count, the manifest drops it.
    Deploy {
        by: Writer,
        count: Option<Count>,
        new_image: bool,
    },
    Scale(Count),
    Autoscale(Count),
    /// It sleeps at 0 only where the server allows that.
    CreateHpa {
        by: Writer,
        may_sleep: bool,
    },
    /// By one with another name, which comes before the old one goes.
    ReplaceHpa {
        by: Writer,
    },
    DeleteHpa,
    BreakMetric,
    DisableScaleUp,
    RestoreSight,
    Freeze(Count),
    Floor(Count),
    Unfreeze,
    Mode(Option<&'static str>),
    Wait(Duration),
    /// Waits until the guard owes nothing.
    Settle,
}

impl Count {
    pub fn at(self, live: i64) -> i64 {
        match self {
            Self::Zero => 0,
            Self::Lower(by) => (live - by).max(live.min(1)),
            Self::Live => live,
            Self::Higher(by) => live + by,
        }
    }

    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0 => Self::Zero,
            1 | 2 => Self::Lower(rng.i64(1..4)),
            3..6 => Self::Live,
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
        let mut moves = vec![Move::CreateHpa { by: usual, may_sleep: rng.bool() }];
        let mut has_hpa = true;
        for _ in 0..rng.u8(2..9) {
            moves.extend(pause(rng));
            let by = if rng.u8(..4) == 0 { Writer::any(rng) } else { usual };
            let next = if has_hpa { with_hpa(rng, by) } else { without_hpa(rng, by) };
            has_hpa ^= matches!(next, Move::DeleteHpa | Move::CreateHpa { .. });
            moves.push(next);
        }
        if has_hpa && rng.u8(..8) > 0 {
            moves.extend(pause(rng));
            moves.push(Move::DeleteHpa);
        }
        moves.push(Move::Settle);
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

fn deploy(rng: &mut Rng, by: Writer) -> Move {
    let count = (rng.u8(..8) > 0).then(|| Count::any(rng));
    Move::Deploy { by, count, new_image: rng.u8(..3) == 0 }
}

fn with_hpa(rng: &mut Rng, by: Writer) -> Move {
    match rng.u8(..40) {
        0..19 => deploy(rng, by),
        19 | 20 => Move::Scale(Count::any(rng)),
        21..24 => Move::Autoscale(Count::any(rng)),
        24 | 25 => Move::Autoscale(Count::Zero),
        26..29 => Move::DeleteHpa,
        29 => Move::ReplaceHpa { by },
        30 | 31 => Move::BreakMetric,
        32 => Move::DisableScaleUp,
        33 => Move::RestoreSight,
        34 => Move::Freeze(Count::any(rng)),
        35 => Move::Floor(Count::any(rng)),
        36 => Move::Unfreeze,
        37 => Move::Mode(rng.choice([Some("off"), Some("audit"), Some("enforce")]).unwrap()),
        38 => Move::Mode(None),
        _ => Move::Settle,
    }
}

fn without_hpa(rng: &mut Rng, by: Writer) -> Move {
    match rng.u8(..10) {
        0..3 => deploy(rng, by),
        3 => Move::Scale(Count::any(rng)),
        4..8 => Move::CreateHpa { by, may_sleep: rng.bool() },
        _ => Move::Settle,
    }
}
