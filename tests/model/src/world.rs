//! One workload, its autoscalers and two guard pods, and what each move does to them.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use crate::api_server::Workload;
use crate::judge::{Facts, Going, Judge};
use crate::model::annotations::Freeze;
use crate::model::note::Fingerprint;
use crate::model::{Autoscaler, AutoscalerKind, AutoscalerSet, Kind, Mode};
use crate::moves::Move;
use crate::pods::Pod;
use crate::policy::history::History;
use crate::policy::stop::StopRecords;
use crate::policy::{FollowUpSettings, Settings};

pub const GUARD: &str = "hpa-guard";
/// The clock counts milliseconds, so that two reviews in one second have an order.
pub const SECOND: i64 = 1000;
pub const CAP: i32 = 7;
/// Longer than a reconcile is tried for, and than a new guard pod looks for unfinished work.
const TIME_TO_SETTLE: i64 = 140 * SECOND;
const SYNC_PERIOD: i64 = 15;
const STOP_LASTS: i64 = 20 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Setup {
    /// Otherwise a StatefulSet, whose generation takes no notice of annotations.
    pub is_deployment: bool,
    pub release_ownership: bool,
    zero: Zero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Zero {
    SwitchesOff,
    Hpas,
    Kedas,
}

impl Setup {
    pub const ALL: [Self; 3] = [
        Self { is_deployment: true, release_ownership: true, zero: Zero::SwitchesOff },
        Self { is_deployment: false, release_ownership: true, zero: Zero::Hpas },
        Self { is_deployment: false, release_ownership: false, zero: Zero::Kedas },
    ];

    pub fn kind(self) -> &'static Kind {
        &Kind::always_guarded()[usize::from(!self.is_deployment)]
    }

    pub fn settings(self) -> &'static Settings {
        static SETTINGS: LazyLock<[Settings; 2]> = LazyLock::new(|| {
            [false, true].map(|release_ownership| Settings {
                release_ownership,
                follow_up: Some(FollowUpSettings { user: GUARD.into(), owners: Vec::new() }),
                ..Settings::default()
            })
        });
        &SETTINGS[usize::from(self.release_ownership)]
    }
}

pub type Autoscalers = [Option<Arc<Autoscaler>>; 2];

pub fn set_of(autoscalers: &Autoscalers) -> AutoscalerSet {
    autoscalers.iter().flatten().cloned().collect()
}

pub fn release() -> Option<Fingerprint> {
    static RELEASE: LazyLock<Option<Fingerprint>> =
        LazyLock::new(|| Fingerprint::of_release(None, Some("web")));
    *RELEASE
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    pub setup: Setup,
    pub clock: i64,
    pub workload: Workload,
    pub autoscalers: Autoscalers,
    /// The first autoscaler still exists, but is aimed elsewhere.
    pub is_parked: bool,
    pub records: History,
    pub stop_records: StopRecords,
    pub pods: [Pod; 2],
    /// The guard pod that gets the reviews. While it is dead, they are missed.
    pub route: usize,
    pub has_webhook: bool,
    pub has_cap: bool,
    pub judge: Judge,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let mut world = Self {
            setup,
            clock: 0,
            workload: Workload::installed(),
            autoscalers: Autoscalers::default(),
            is_parked: false,
            records: History::default(),
            stop_records: StopRecords::default(),
            pods: Default::default(),
            route: 0,
            has_webhook: true,
            has_cap: false,
            judge: Judge::default(),
        };
        world.make(Move::ToggleAutoscaler(0));
        world
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_millisecond(self.clock).unwrap_or_default()
    }

    /// Returns whether it can be made.
    pub fn make(&mut self, one: Move) -> bool {
        let freeze = |replicas, is_floor| Freeze { replicas, is_floor, ..Freeze::default() };
        let is_harmless = match one {
            Move::Restart => self.autoscalers == Autoscalers::default() && self.is_awaiting(),
            Move::ToggleAutoscaler(place) => self.autoscalers[place].is_some(),
            Move::Wait(_)
            | Move::Label
            | Move::DeniedDeploy(..)
            | Move::ReconcileUntil(_)
            | Move::Deploy(..) => true,
            _ => false,
        };
        if !is_harmless {
            self.judge.disturb();
        }
        self.judge.note_fault(self.has_fault(), self.clock);
        match one {
            Move::Deploy(writer, count) => self.deploy(writer, count),
            Move::DeniedDeploy(writer, count) => self.deploy_in_vain(writer, count),
            Move::Label => self.touch(false),
            Move::Restart => self.touch(true),
            Move::Recreate => self.recreate(),
            Move::ScaleByHand(count) => return self.scale_by_hand(count),
            Move::Autoscale(count) => return self.autoscale(count),
            Move::ToggleAutoscaler(place) => {
                let new = self.autoscalers[place].is_none().then(|| self.new_autoscaler(place));
                self.store_autoscaler(place, new);
            }
            Move::Park if self.autoscalers[0].is_none() => return false,
            Move::Park => {
                self.is_parked = true;
                self.store_autoscaler(0, None);
            }
            Move::RaiseMinimum => return self.edit(|it| it.min = 5),
            Move::ToggleCap => self.has_cap ^= true,
            Move::ToggleBlind => return self.edit(|it| it.blind ^= true),
            // KEDA deletes its HPA to pause.
            Move::TogglePause => {
                return self.edit(|it| {
                    it.paused ^= it.keda;
                    it.kind =
                        if it.paused { AutoscalerKind::ScaledObject } else { AutoscalerKind::Hpa };
                });
            }
            Move::ToggleAudit => {
                return self
                    .edit(|it| it.overrides.mode = it.overrides.mode.xor(Some(Mode::Audit)));
            }
            Move::Freeze(count) => return self.set_freeze(Some(freeze(count, false))),
            Move::TimedStop => {
                let until = Timestamp::from_millisecond(self.clock + STOP_LASTS).ok();
                let from = Some(self.workload.count);
                return self.set_freeze(Some(Freeze { until, from, ..freeze(0, false) }));
            }
            Move::Floor(count) => return self.set_freeze(Some(freeze(count, true))),
            Move::Unfreeze => return self.set_freeze(None),
            Move::Wait(seconds) => {
                self.wait(seconds * SECOND);
                if seconds >= SYNC_PERIOD {
                    self.sync_statuses();
                }
            }
            Move::Reroute => self.route = 1 - self.route,
            Move::ToggleWebhook => self.toggle_webhook(),
            Move::ToggleKill(pod) => self.toggle_kill(pod),
            Move::ToggleWatchFailure(pod) => self.toggle_watch_failure(pod),
            Move::Lag(pod) => self.lag(pod),
            Move::ReconcileUntil(source) => return self.reconcile_until(source),
        }
        true
    }

    /// What has come about once every fault is mended and every reconcile is over.
    pub fn settled(&self) -> Facts {
        let mut world = self.clone();
        world.judge.note_fault(self.has_fault(), self.clock);
        (0..2).for_each(|pod| world.mend(pod));
        if !world.has_webhook {
            world.toggle_webhook();
        }
        world.wait(TIME_TO_SETTLE);
        world.judge.freezes_in_the_end(world.workload.count, &world.autoscalers, world.clock);
        world.judge.in_the_end(world.workload.count, &world.autoscalers)
    }

    fn new_autoscaler(&self, place: usize) -> Autoscaler {
        let zero = if place == 0 { self.setup.zero } else { Zero::SwitchesOff };
        Autoscaler {
            name: ["web", "other"][place].into(),
            created: self.now(),
            min: (zero != Zero::Hpas).into(),
            max: [10, 5][place],
            current: self.workload.count,
            desired: self.workload.count,
            finds_target: true,
            keda: zero == Zero::Kedas,
            release: release().filter(|_| place == 0),
            manager: Some(Fingerprint::of(["helm", "kubectl"][place])),
            ..Autoscaler::default()
        }
    }

    fn first_autoscaler(&self) -> Option<(usize, Autoscaler)> {
        let place = self.autoscalers.iter().position(Option::is_some)?;
        Some((place, self.autoscalers[place].as_deref()?.clone()))
    }

    fn edit(&mut self, change: impl FnOnce(&mut Autoscaler)) -> bool {
        let Some((place, mut autoscaler)) = self.first_autoscaler() else {
            return false;
        };
        change(&mut autoscaler);
        self.store_autoscaler(place, Some(autoscaler));
        true
    }

    fn set_freeze(&mut self, freeze: Option<Freeze>) -> bool {
        self.edit(|it| {
            it.overrides.freeze = freeze.map(Box::new);
            it.overrides.has_run_since_freeze = false;
        })
    }

    fn store_autoscaler(&mut self, place: usize, autoscaler: Option<Autoscaler>) {
        self.is_parked &= place > 0 || autoscaler.is_none();
        let old = std::mem::replace(&mut self.autoscalers[place], autoscaler.map(Arc::new));
        let going = old.filter(|_| self.autoscalers[place].is_none()).map(|gone| Going {
            clock: self.clock,
            mode: gone.overrides.mode,
            ends_release: place == 0 && !self.is_parked,
        });
        self.judge.autoscalers_are(&self.autoscalers, going, self.clock);
        (0..2).for_each(|pod| self.announce(pod));
    }

    fn sync_statuses(&mut self) {
        for place in 0..2 {
            if let Some(one) = self.autoscalers[place].as_deref() {
                let mut synced = Autoscaler { current: self.workload.count, ..one.clone() };
                let has_run_out =
                    one.overrides.freeze.as_ref().is_some_and(|it| !it.holds_at(self.now()));
                // Its `ScalingActive` turns True.
                synced.overrides.has_run_since_freeze |=
                    has_run_out && synced.current > 0 && !(one.blind || one.keda);
                self.store_autoscaler(place, Some(synced));
            }
        }
    }

    /// The controller writes the count, and then its own status.
    fn autoscale(&mut self, count: i32) -> bool {
        let live = self.workload.count;
        let can = |(_, it): &(usize, Autoscaler)| {
            let (wakes, sleeps) = (it.keda || it.holds_zero, it.keda || it.min == 0);
            !(it.blind || it.paused)
                && (live > 0 || wakes)
                && (if count > 0 { (it.min..=it.max).contains(&count) } else { sleeps })
        };
        if count == live || !self.first_autoscaler().is_some_and(|it| can(&it)) {
            return false;
        }
        self.scale(crate::policy::AUTOSCALER_USERS[0], count);
        let current = self.workload.count;
        self.edit(|it| (it.current, it.desired, it.holds_zero) = (current, count, current == 0))
    }
}
