//! Reads audit records out of saved logs.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;

use super::reach::LogFacts;
use crate::audit::log::{self, Entry};
use crate::cli::files::{self, STANDARD_INPUT};
use crate::model::ledger::MAX_PAUSE;
use crate::model::{Record, Run, Via};

/// An audit event may hold a request and its answer. A longer line is read in pieces.
const MAX_LINE_BYTES: u64 = 16 << 20;
/// What a hash table of 18 MB holds. Two of them remember the latest records.
const RECORDS_IN_A_GENERATION: usize = 1_800_000;

/// Waits at the end of a file for more, as `tail -f` does.
struct Endless(Box<dyn Read>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer)? {
                0 if !buffer.is_empty() => std::thread::sleep(Duration::from_millis(200)),
                read => return Ok(read),
            }
        }
    }
}

/// Hands over each entry in turn. A damaged one is reported and costs no other.
pub fn each(
    path: &Path,
    follow: bool,
    warn: &dyn Fn(String),
    mut take: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let (name, mut source) = files::open(path)?;
    if follow && path != Path::new(STANDARD_INPUT) {
        source = Box::new(Endless(source));
    }
    let mut reader = BufReader::new(
        DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .build(source),
    );
    let (mut line, mut number) = (Vec::new(), 1);
    while (&mut reader)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .with_context(|| format!("cannot read {name}"))?
        > 0
    {
        for part in String::from_utf8_lossy(&line).split('\r') {
            match log::parse(part) {
                Ok(entries) => entries.into_iter().try_for_each(&mut take)?,
                Err(error) => warn(format!("{name}:{number}: skipped a record: {error}")),
            }
        }
        number += u64::from(line.ends_with(b"\n"));
        line.clear();
    }
    Ok(())
}

/// Knows a record again, so that logs may overlap.
struct Seen {
    hasher: RandomState,
    capacity: usize,
    latest: HashSet<u64>,
    earlier: HashSet<u64>,
    has_forgotten: bool,
}

impl Seen {
    fn new(capacity: usize) -> Self {
        let (latest, earlier) = Default::default();
        Self { hasher: RandomState::new(), capacity, latest, earlier, has_forgotten: false }
    }

    fn is_new(&mut self, identity: impl Hash) -> bool {
        let fingerprint = self.hasher.hash_one(identity);
        if self.earlier.contains(&fingerprint) || !self.latest.insert(fingerprint) {
            return false;
        }
        if self.latest.len() == self.capacity {
            self.has_forgotten |= !self.earlier.is_empty();
            std::mem::swap(&mut self.latest, &mut self.earlier);
            self.latest.clear();
        }
        true
    }
}

/// How a record is handed over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Telling {
    First,
    /// The guard's log had it already, and the API server's knows better.
    Correction,
}

/// Hands over each record of the logs once, but for corrections, in bounded memory.
pub fn each_once(
    paths: &[PathBuf],
    warn: &dyn Fn(String),
    mut take: impl FnMut(Run, Telling),
) -> Result<LogFacts> {
    let (mut seen, mut facts) = (Seen::new(RECORDS_IN_A_GENERATION), LogFacts::default());
    let is_damaged = Cell::new(false);
    let warn_of_damage = |warning| {
        is_damaged.set(true);
        warn(warning);
    };
    for path in paths {
        each(path, false, &warn_of_damage, |entry| {
            let (record, is_audited) = match entry {
                Entry::Logged(record) => (record, false),
                Entry::Audited(record) => (record, true),
                Entry::Missed(time) => {
                    facts.missed_seconds.insert(time.as_second());
                    return Ok(());
                }
                Entry::Dropped(time, records) => {
                    facts.dropped.insert(time, records);
                    return Ok(());
                }
            };
            facts.add_record(&record, is_audited);
            // One write can give several records, such as a freeze and a change of mode.
            let identity = (&record.request_uid, record.time, &record.reason, &record.name);
            let knows_more =
                is_audited && (record.write == Via::Setting || !record.impersonator.is_empty());
            match (seen.is_new(identity), knows_more && seen.is_new((identity, "audited"))) {
                (true, _) => take(Arc::new(record).into(), Telling::First),
                (false, true) => take(Arc::new(record).into(), Telling::Correction),
                (false, false) => {}
            }
            Ok(())
        })?;
    }
    if seen.has_forgotten {
        warn(format!(
            "a record that comes again after more than {RECORDS_IN_A_GENERATION} others may be \
             counted twice; if these logs overlap, pass them through sort -u"
        ));
    }
    facts.is_damaged = is_damaged.get();
    Ok(facts)
}

/// One record. Those in a row that differ in nothing else share the rest.
struct Attempt {
    time: Timestamp,
    request_uid: String,
    rest: Arc<Record>,
    telling: Telling,
}

/// The runs of like attempts. Logs may overlap and come in any order.
pub fn fold(
    paths: &[PathBuf],
    warn: &dyn Fn(String),
    wanted: impl Fn(&Run) -> bool,
) -> Result<(Vec<Run>, LogFacts)> {
    let mut by_writer: HashMap<_, Vec<Attempt>> = HashMap::new();
    let mut corrected = HashSet::new();
    let facts = each_once(paths, warn, |run, telling| {
        if telling == Telling::Correction {
            let Record { request_uid, time, reason, .. } = &*run.record;
            corrected.insert((request_uid.clone(), *time, reason.clone()));
        }
        if !wanted(&run) {
            return;
        }
        let mut rest = Arc::unwrap_or_clone(run.record);
        let (time, request_uid) =
            (std::mem::take(&mut rest.time), std::mem::take(&mut rest.request_uid));
        let writer = (rest.workload(), rest.user.clone(), rest.field_manager.clone());
        let attempts = by_writer.entry(writer).or_default();
        let rest = match attempts.last() {
            Some(last) if *last.rest == rest => Arc::clone(&last.rest),
            _ => Arc::new(rest),
        };
        attempts.push(Attempt { time, request_uid, rest, telling });
    })?;

    let mut runs = Vec::new();
    for mut attempts in by_writer.into_values() {
        attempts.retain(|Attempt { time, request_uid, rest, telling }| {
            corrected.is_empty()
                || *telling == Telling::Correction
                || !corrected.contains(&(request_uid.clone(), *time, rest.reason.clone()))
        });
        attempts.sort_by_key(|attempt| attempt.time);
        let continues = |earlier: &Attempt, later: &Attempt| {
            earlier.rest.is_like(&later.rest)
                && later.time.duration_since(earlier.time) <= MAX_PAUSE
        };
        runs.extend(attempts.chunk_by(continues).filter_map(|like| {
            let (first, Attempt { time, request_uid, rest, .. }) = (like.first()?, like.last()?);
            let record =
                Record { time: *time, request_uid: request_uid.clone(), ..Record::clone(rest) };
            Some(Run {
                count: like.len() as u64,
                first_seen: first.time,
                ..Arc::new(record).into()
            })
        }));
    }
    Ok((runs, facts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_records_are_remembered_and_forgetting_is_noticed() {
        let (mut seen, record) = (Seen::new(10), |second| (second, "web"));
        assert!((0..19).all(|second| seen.is_new(record(second))));
        assert!(!seen.is_new(record(0)) && !seen.has_forgotten);
        assert!((19..1_005).all(|second| seen.is_new(record(second))));
        assert!(!seen.is_new(record(995)) && seen.has_forgotten);
        assert_eq!(seen.latest.len() + seen.earlier.len(), 15);
    }
}
