use kube::core::Status;
use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::audit::repeats::Repeats;
use crate::model::Autoscaler;
use crate::model::ledger::waiting::may_be_waiting;
use crate::telemetry::metrics::Metrics;

/// Fails with a status for as long as one is set, and notes each batch's size and second.
#[derive(Clone)]
struct Mock {
    failure: Arc<Mutex<Option<u16>>>,
    written: Arc<Mutex<Vec<(u64, u64)>>>,
    start: tokio::time::Instant,
}

impl Destination for Mock {
    fn key<'a>(&self, record: &'a Record) -> Key<'a> {
        [&record.user, "", "", "", ""]
    }

    fn write<'a>(&'a self, batch: &'a Ledger, _: u64) -> Writing<'a> {
        Box::pin(async {
            if let Some(code) = *self.failure.lock() {
                return Err(
                    kube::Error::Api(Status::failure("no", "No").with_code(code).boxed()).into()
                );
            }
            self.written.lock().push((batch.total, self.start.elapsed().as_secs()));
            Ok(())
        })
    }
}

fn outbox(failure: Option<u16>) -> (Arc<Outbox>, Mock) {
    let mock = Mock {
        failure: Arc::new(failure.into()),
        written: Arc::default(),
        start: tokio::time::Instant::now(),
    };
    (Outbox::new(mock.clone(), Metrics::new().unwrap().delivery("mock")), mock)
}

#[tokio::test(start_paused = true)]
async fn the_first_record_goes_at_once_the_rest_are_paced_and_a_flush_does_not_wait() {
    let (outbox, mock) = outbox(None);
    for _ in 0..4 {
        outbox.push(&Arc::new(Record::sample("a", 1, 0)), None);
        sleep(Duration::from_secs(2)).await;
    }
    outbox.flush(Duration::from_secs(1)).await;
    assert_eq!(*mock.written.lock(), [(1, 0), (2, 5), (1, 8)]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_drops_only_what_exceeds_the_bound() {
    let (outbox, mock) = outbox(Some(503));
    let sample = Record::sample("", 1, 0);
    for user in (0..ROOM.open + 7).chain([0]) {
        outbox.push(&Arc::new(Record { user: user.to_string(), ..sample.clone() }), None);
    }
    sleep(Duration::from_hours(1)).await;
    *mock.failure.lock() = None;
    outbox.flush(Duration::from_secs(10)).await;
    let meter = &outbox.meter;
    assert_eq!(
        (meter.written.get(), meter.dropped.get(), meter.queued.get()),
        (ROOM.open as u64 + 1, 7, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_rejected_for_good_or_left_at_shutdown_is_counted() {
    for (code, deadline) in [(403, 60), (503, 1)] {
        let (outbox, _) = outbox(Some(code));
        outbox.push(&Arc::new(Record::sample("a", 1, 0)), None);
        outbox.flush(Duration::from_secs(deadline)).await;
        assert_eq!((outbox.meter.dropped.get(), outbox.tasks.is_empty()), (1, code == 403));
    }
}

/// Takes 100 ms for a write, fails in namespaces named `bad…`, and notes when the others' arrive.
#[derive(Clone)]
struct Tenants {
    failure: Status,
    arrivals: Arc<Mutex<Vec<(String, Duration)>>>,
    start: tokio::time::Instant,
}

impl Destination for Tenants {
    fn key<'a>(&self, record: &'a Record) -> Key<'a> {
        [&record.name, "", "", "", ""]
    }

    fn write<'a>(&'a self, batch: &'a Ledger, _: u64) -> Writing<'a> {
        Box::pin(async {
            sleep(Duration::from_millis(100)).await;
            let namespace = batch.latest().unwrap().namespace.clone();
            if namespace.starts_with("bad") {
                return Err(kube::Error::Api(self.failure.clone().boxed()).into());
            }
            self.arrivals.lock().push((namespace, self.start.elapsed()));
            Ok(())
        })
    }
}

fn tenants(failure: serde_json::Value) -> (Arc<Outbox>, Tenants) {
    let failure = serde_json::from_value(failure).unwrap();
    let tenants = Tenants { failure, arrivals: Arc::default(), start: tokio::time::Instant::now() };
    (Outbox::new(tenants.clone(), Metrics::new().unwrap().delivery("mock")), tenants)
}

fn hold(outbox: &Arc<Outbox>, namespace: &str, workloads: usize) {
    let sample = Record { namespace: namespace.into(), ..Record::sample("a", 1, 0) };
    for workload in 0..workloads {
        outbox.push(&Arc::new(Record { name: workload.to_string(), ..sample.clone() }), None);
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_flood_nor_a_failure_delays_another_namespace() {
    for (neighbour, code) in [("busy", 0), ("bad", 403), ("bad", 409), ("bad", 500)] {
        let (outbox, tenants) = tenants(json!({"code": code}));
        hold(&outbox, neighbour, 200);
        hold(&outbox, &format!("{neighbour}-too"), 200);
        sleep(Duration::from_secs(1)).await;
        hold(&outbox, "quiet", 1);
        sleep(Duration::from_secs(1)).await;
        let arrivals = tenants.arrivals.lock();
        assert!(arrivals.contains(&("quiet".into(), Duration::from_millis(1100))), "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn namespaces_that_fill_the_queue_leave_room_for_others_and_are_named() {
    let (outbox, tenants) = tenants(json!({"code": 500}));
    for flood in ["bad-1", "bad-2", "bad-3"] {
        hold(&outbox, flood, 5_100);
    }
    hold(&outbox, "quiet", 100);
    assert!(outbox.queue.extent().1 <= ROOM.open + ROOM.reserved);
    sleep(Duration::from_mins(1)).await;
    assert_eq!(tenants.arrivals.lock().len(), 100);
    let drops = outbox.meter.take_unreported_drops();
    let drops: Vec<_> = drops.iter().map(|(name, drops)| (name.as_str(), drops.records)).collect();
    assert_eq!(drops, [("bad-1", 100), ("bad-2", 4_100), ("bad-3", 4_600)]);
}

#[tokio::test(start_paused = true)]
async fn only_what_cannot_succeed_is_given_up_at_once() {
    for (failure, dropped) in [
        (json!({"code": 403, "details": {"causes": [{"reason": "NamespaceTerminating"}]}}), 1),
        (json!({"code": 403, "message": "is forbidden: exceeded quota: q"}), 1),
        (json!({"code": 404, "details": {"kind": "namespaces"}}), 1),
        (json!({"code": 422}), 1),
        (json!({"code": 403, "message": "is forbidden: status unknown for quota: q"}), 0),
        (json!({"code": 404, "details": {"kind": "replicaaudits"}}), 0),
        (json!({"code": 429}), 0),
    ] {
        let (outbox, _) = tenants(failure.clone());
        hold(&outbox, "bad", 1);
        sleep(Duration::from_millis(200)).await;
        assert_eq!(outbox.meter.dropped.get(), dropped, "{failure}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_once_all_is_delivered() {
    let (outbox, _) = tenants(json!({"code": 422}));
    hold(&outbox, "bad", 3);
    hold(&outbox, "good", 3);
    sleep(PACE * 2).await;
    assert_eq!((outbox.queue.extent(), outbox.meter.queued.get()), ((0, 0), 0));
}

/// Sends one writer's attempts through `Repeats`, on the paused clock.
struct Operator {
    outbox: Arc<Outbox>,
    mock: Mock,
    repeats: Repeats,
}

impl Operator {
    fn new() -> Self {
        let (outbox, mock) = outbox(None);
        Self { outbox, mock, repeats: Repeats::new() }
    }

    fn second(&self) -> u64 {
        self.mock.start.elapsed().as_secs()
    }

    async fn ask(&self, count: i32, live: i32, times: u64, pause: u64) {
        for _ in 0..times {
            let record = Record::sample("a", count, self.second().cast_signed());
            let record = Arc::new(Record { live: Some(live), result: Some(live), ..record });
            self.outbox.push(&record, self.repeats.wait_for(&record).as_ref());
            sleep(Duration::from_secs(pause)).await;
        }
    }

    fn stored(&self) -> u64 {
        self.mock.written.lock().iter().map(|(records, _)| records).sum()
    }

    fn writes(&self) -> usize {
        self.mock.written.lock().len()
    }
}

#[tokio::test(start_paused = true)]
async fn repeats_are_stored_less_and_less_often_but_at_least_every_five_minutes() {
    let operator = Operator::new();
    operator.ask(1, 3, 200, 6).await;
    let seconds: Vec<_> = operator.mock.written.lock().iter().map(|&(_, at)| at).collect();
    assert_eq!((&seconds[..3], seconds.len()), (&[0, 6, 72][..], 6));
    assert!(seconds.windows(2).all(|pair| pair[1] - pair[0] <= 300 + 6 + 5), "{seconds:?}");
    operator.outbox.flush(Duration::from_secs(1)).await;
    assert_eq!(operator.stored(), 200);
}

#[tokio::test(start_paused = true)]
async fn news_waits_for_no_repeat() {
    for (count, live) in [(2, 3), (1, 4)] {
        let operator = Operator::new();
        operator.ask(1, 3, 100, 6).await;
        assert!(operator.stored() < 100);
        operator.ask(count, live, 1, 6).await;
        assert_eq!(operator.stored(), 101);
        // Only another ask starts with short waits again.
        let writes = operator.writes();
        operator.ask(count, live, 2, 6).await;
        assert_eq!(operator.writes() - writes, usize::from(count != 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_moves_the_count_is_never_a_repeat() {
    let repeats = Repeats::new();
    let moves = |second| Record { result: Some(1), ..Record::sample("a", 1, second) };
    assert!((0..9).all(|second| repeats.wait_for(&moves(second)).is_none()));
}

#[tokio::test(start_paused = true)]
async fn repeats_are_stored_once_the_writer_stops_the_autoscaler_changes_or_the_pod_stops() {
    let mut hpa = Autoscaler { namespace: "shop".into(), ..Autoscaler::default() };
    hpa.target.name = "web".into();
    for (event, seconds) in [("quiet", 24), ("autoscaler", 5), ("stop", 1)] {
        let operator = Operator::new();
        operator.ask(1, 3, 100, 6).await;
        assert!(operator.stored() < 100);
        let now = Timestamp::from_second(600).unwrap();
        match event {
            "autoscaler" => operator.repeats.autoscaler_changed(&hpa, now),
            "stop" => operator.outbox.prepare_to_stop(),
            _ => {}
        }
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(operator.stored(), 100, "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_knows_of_every_repeat_that_it_may_be_waiting() {
    for pause in [1_u64, 6, 45, 299, 301] {
        let operator = Operator::new();
        for attempt in 0..150_u64 {
            operator.ask(1, 3, 1, 0).await;
            let written = Timestamp::from_second((attempt * pause).cast_signed()).unwrap();
            for _ in 0..pause {
                sleep(Duration::from_secs(1)).await;
                let count = operator.stored();
                let latest = Record::sample("a", 1, ((count - 1) * pause).cast_signed());
                let run =
                    Run { count, first_seen: Timestamp::UNIX_EPOCH, ..Arc::new(latest).into() };
                // Any record may take as long as the pace.
                let then = Timestamp::from_second(operator.second().cast_signed()).unwrap() - PACE;
                let is_known = may_be_waiting(std::slice::from_ref(&run), &run, written, then);
                assert!(count > attempt || then <= written || is_known, "{pause} s, {attempt}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn repeats_that_wait_leave_room_for_first_attempts() {
    let ((outbox, _), repeats) = (outbox(None), Repeats::new());
    let attempts =
        [0, 100, 200, 300].map(|second| repeats.wait_for(&Record::sample("a", 1, second)));
    for user in 0..MAX_WAITING + 7 {
        outbox.push(&Arc::new(Record::sample(&user.to_string(), 1, 0)), attempts[3].as_ref());
    }
    sleep(PACE * 2).await;
    assert_eq!((outbox.meter.written.get(), outbox.queue.extent().1), (7, MAX_WAITING));
}
