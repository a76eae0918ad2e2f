//! The real `decide` and `plan` in a small world, searched for a breach of the invariants.
//!
//! It is a crate of its own, which takes in the product's source, so that it can be optimised
//! while the product is built for debugging.

#[allow(dead_code, unused_imports, reason = "the product uses the rest")]
#[path = "../../../src/model/mod.rs"]
mod model;
#[allow(dead_code, unused_imports, reason = "the product uses the rest")]
#[path = "../../../src/policy/mod.rs"]
mod policy;
#[allow(dead_code, reason = "the product uses the rest")]
#[path = "../../../src/text.rs"]
mod text;

mod api_server;
mod judge;
mod moves;
mod pods;
mod world;

use std::fmt::Write;

use stateright::{Checker, HasDiscoveries, Model, Property};

use self::judge::{Fact, Facts};
use self::moves::{Count, Move, Writer};
use self::policy::plan::Source;
use self::world::{Setup, World};

#[derive(Clone, Debug, Hash, PartialEq)]
struct State {
    moves_left: u8,
    world: World,
    /// All that has come about by the time that every fault is mended and every reconcile is over.
    outcome: Facts,
}

struct Search {
    starts: Vec<(Setup, Vec<Move>, u8)>,
}

impl State {
    fn new(world: World, moves_left: u8) -> Self {
        Self { moves_left, outcome: world.settled(), world }
    }
}

macro_rules! properties {
    ($kind:ident, $wanted:literal: $($fact:ident),*) => {
        [$(Property::<Search>::$kind(Fact::$fact.into(), |_, state| {
            state.outcome.has(Fact::$fact) == $wanted
        })),*]
    };
}

impl Model for Search {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        let start = |(setup, moves, depth): &(Setup, Vec<Move>, u8)| {
            let mut world = World::new(*setup);
            for one in moves {
                assert!(world.make(*one), "{one:?} is no move in {moves:?}");
            }
            State::new(world, *depth)
        };
        self.starts.iter().map(start).collect()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Move>) {
        if state.moves_left > 0 {
            actions.extend(Move::all());
        }
    }

    fn next_state(&self, state: &State, one: Move) -> Option<State> {
        let mut world = state.world.clone();
        (world.make(one) && world != state.world).then(|| State::new(world, state.moves_left - 1))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let invariants = properties!(always, false:
            WriteFailed, WroteUnaskedCount, WroteUnderAutoscaler, WithheldCapacity,
            StrandedSilently, LetCountMove, LeftTrace,
            ActedOutsideEnforce, GotRoundPolicy, LoweredUnasked, KeptWhatWasOwed,
            LeftFreeze, LeftStopped, StartedAgain);
        // An exception that is never needed would only hide faults, and so would an idle guard.
        let reached = properties!(sometimes, true:
            HandedBack, Lowered, FinishedFall, RaisedToMinimum, Reported, BroughtToFreeze,
            Started, ReportedStop,
            TracelessAsk, MissedAsk, LateAutoscaler, LaggingView, AtMaximum, LostWitness,
            UnseenRun);
        invariants.into_iter().chain(reached).collect()
    }
}

/// The world at rest under each setup, the moments of a hand-back under the first, each fall to 1
/// that waits for an autoscaler, and the moments around the end of a timed stop.
fn starts(depth: u8) -> Vec<(Setup, Vec<Move>, u8)> {
    let mut starts = Vec::new();
    for (place, setup) in Setup::ALL.into_iter().enumerate() {
        let raise = Move::Deploy(Writer::Helm4, Count::Of(9));
        starts.push((setup, vec![], depth));
        starts.push((setup, vec![raise], depth));
        if place == 0 {
            let lower = Move::Deploy(Writer::Helm3, Count::Of(2));
            let gone = Move::ToggleAutoscaler(0);
            starts.extend(
                [
                    vec![lower, gone],
                    vec![Move::Deploy(Writer::Terraform, Count::Of(9))],
                    vec![raise, gone, Move::ReconcileUntil(Source::Workload)],
                ]
                .map(|moves| (setup, moves, depth)),
            );
        }
    }
    for fall in [Move::FALL_TO_ONE, Move::Deploy(Writer::Helm4, Count::Dropped)] {
        starts.push((Setup::ALL[0], vec![Move::ToggleAutoscaler(0), Move::Wait(310), fall], depth));
    }
    let stopped = vec![Move::TimedStop, Move::Wait(16)];
    starts.push((Setup::ALL[2], stopped.clone(), depth));
    for then in [&[][..], &[Move::Wait(10)], &[Move::ToggleWebhook, Move::Wait(12)]] {
        starts.push((Setup::ALL[0], [&stopped, then].concat(), depth));
    }
    starts
}

/// Searches every sequence of this many moves from each start, and says how many states that was.
///
/// # Errors
///
/// With the moves that lead to each breach, and with each exception that was never needed.
pub fn check(depth: u8) -> Result<String, String> {
    let starts = starts(depth);
    let summary = format!("{depth} of {} moves from {} starts", Move::all().count(), starts.len());
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let checker = Search { starts }.checker().threads(threads);
    let checker = checker.finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    let mut faults = String::new();
    for property in checker.model().properties() {
        let _ = match (property.expectation, checker.discovery(property.name)) {
            (stateright::Expectation::Always, Some(path)) => {
                let steps = path.into_vec();
                let model = checker.model();
                let mut starts = model.init_states().into_iter().zip(&model.starts);
                let start = starts.find(|(state, _)| *state == steps[0].0).map(|(_, start)| start);
                let moves: Vec<_> = steps.into_iter().filter_map(|(_, one)| one).collect();
                writeln!(faults, "{}: from {start:?} by {moves:?}", property.name)
            }
            (stateright::Expectation::Sometimes, None) if faults.is_empty() => {
                writeln!(faults, "{} never came about", property.name)
            }
            _ => Ok(()),
        };
    }
    let summary = format!("{} states, by every {summary}", checker.unique_state_count());
    if faults.is_empty() { Ok(summary) } else { Err(faults + &summary) }
}
