//! One workload, its autoscalers and two guard pods, and what each move does to them.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use crate::api_server::Workload;
use crate::judge::{Facts, Judge};
use crate::model::annotations::Freeze;
use crate::model::note::Origin;
use crate::model::{Autoscaler, AutoscalerKind, AutoscalerSet, Mode};
use crate::moves::Move;
use crate::pods::Pod;
use crate::policy::asks::Recorded;
use crate::policy::{FollowUpSettings, Settings};

pub const GUARD: &str = "hpa-guard";
/// Longer than a look is tried for, and than a new guard pod looks for unfinished work.
const TIME_TO_SETTLE: i64 = 100;
const SYNC_PERIOD: i64 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Setup {
    /// Otherwise a StatefulSet, whose generation takes no notice of annotations.
    pub is_deployment: bool,
    pub release_ownership: bool,
    helm_client_side: bool,
    zero: Zero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Zero {
    SwitchesOff,
    Hpas,
    Kedas,
}

impl Setup {
    const USUAL: Self = Self {
        is_deployment: true,
        release_ownership: true,
        helm_client_side: false,
        zero: Zero::SwitchesOff,
    };
    pub const ALL: [Self; 3] = [
        Self::USUAL,
        Self { is_deployment: false, zero: Zero::Hpas, ..Self::USUAL },
        Self { is_deployment: false, release_ownership: false, zero: Zero::Kedas, ..Self::USUAL },
    ];
    pub const HELM_CLIENT_SIDE: Self = Self { helm_client_side: true, ..Self::USUAL };

    pub fn settings(self) -> &'static Settings {
        static SETTINGS: LazyLock<[[Settings; 2]; 2]> = LazyLock::new(|| {
            [false, true].map(|release_ownership| {
                [false, true].map(|helm_client_side| Settings {
                    release_ownership,
                    follow_up: Some(FollowUpSettings {
                        user: GUARD.into(),
                        helm_client_side,
                        ..FollowUpSettings::default()
                    }),
                    ..Settings::default()
                })
            })
        });
        &SETTINGS[usize::from(self.release_ownership)][usize::from(self.helm_client_side)]
    }
}

pub type Autoscalers = [Option<Arc<Autoscaler>>; 2];

pub fn set_of(autoscalers: &Autoscalers) -> AutoscalerSet {
    autoscalers.iter().flatten().cloned().collect()
}

pub fn release() -> Option<Origin> {
    static RELEASE: LazyLock<Option<Origin>> = LazyLock::new(|| Origin::release(None, Some("web")));
    *RELEASE
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    pub setup: Setup,
    /// In seconds.
    pub clock: i64,
    pub workload: Workload,
    pub autoscalers: Autoscalers,
    pub records: Recorded,
    pub pods: [Pod; 2],
    /// The guard pod that gets the reviews. While it is dead, they are missed.
    pub route: usize,
    pub judge: Judge,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let mut world = Self {
            setup,
            clock: 0,
            workload: Workload::installed(),
            autoscalers: Autoscalers::default(),
            records: Recorded::default(),
            pods: Default::default(),
            route: 0,
            judge: Judge::default(),
        };
        world.make(Move::ToggleAutoscaler(0));
        world
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::constant(self.clock, 0)
    }

    /// Returns whether it can be made.
    pub fn make(&mut self, one: Move) -> bool {
        let freeze =
            |replicas, is_floor| Some(Box::new(Freeze { replicas, is_floor, ..Freeze::default() }));
        match one {
            Move::Deploy(writer, count) => self.deploy(writer, count),
            Move::Label => self.touch(false),
            Move::Restart => self.touch(true),
            Move::Recreate => self.recreate(),
            Move::ScaleByHand(count) => return self.scale_by_hand(count),
            Move::Autoscale(count) => return self.autoscale(count),
            Move::ToggleAutoscaler(place) => {
                let new = self.autoscalers[place].is_none().then(|| self.new_autoscaler(place));
                self.store_autoscaler(place, new);
            }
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
            Move::Freeze(count) => {
                return self.edit(|it| it.overrides.freeze = freeze(count, false));
            }
            Move::Floor(count) => return self.edit(|it| it.overrides.freeze = freeze(count, true)),
            Move::Unfreeze => return self.edit(|it| it.overrides.freeze = None),
            Move::Wait(seconds) => {
                self.wait(seconds);
                if seconds >= SYNC_PERIOD {
                    self.sync_statuses();
                }
            }
            Move::Reroute => self.route = 1 - self.route,
            Move::ToggleKill(pod) => self.toggle_kill(pod),
            Move::ToggleWatchFailure(pod) => self.toggle_watch_failure(pod),
            Move::Lag(pod) => self.lag(pod),
            Move::LookUntil(source) => return self.look_until(source),
        }
        true
    }

    /// What has come about once every fault is mended and every look is over.
    pub fn settled(&self) -> Facts {
        let mut world = self.clone();
        (0..2).for_each(|pod| world.mend(pod));
        world.wait(TIME_TO_SETTLE);
        world.judge.in_the_end(world.workload.count)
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
            origin: if place == 0 { release() } else { Origin::manager("kubectl") },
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

    fn store_autoscaler(&mut self, place: usize, autoscaler: Option<Autoscaler>) {
        self.autoscalers[place] = autoscaler.map(Arc::new);
        self.judge.autoscalers_are(&self.autoscalers, self.clock);
        (0..2).for_each(|pod| self.announce(pod));
    }

    fn sync_statuses(&mut self) {
        for place in 0..2 {
            if let Some(one) = self.autoscalers[place].as_deref() {
                let synced = Autoscaler { current: self.workload.count, ..one.clone() };
                self.store_autoscaler(place, Some(synced));
            }
        }
    }

    /// The controller writes the count, and then its own status.
    fn autoscale(&mut self, count: i32) -> bool {
        let live = self.workload.count;
        let can = |(_, it): &(usize, Autoscaler)| {
            let (wakes, sleeps) = (it.keda || it.holds_zero, it.keda || it.min == 0);
            !(it.blind || it.paused) && (live > 0 || wakes) && (count > 0 || sleeps)
        };
        if count == live || !self.first_autoscaler().is_some_and(|it| can(&it)) {
            return false;
        }
        self.scale(crate::policy::AUTOSCALER_USERS[0], count);
        let current = self.workload.count;
        self.edit(|it| (it.current, it.desired, it.holds_zero) = (current, count, current == 0))
    }
}
