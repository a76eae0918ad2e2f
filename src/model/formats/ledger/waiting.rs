//! How far a ledger may lag behind a writer that keeps repeating itself. The guard keeps within
//! this, and a reader allows for it.

use jiff::{SignedDuration, Timestamp};

use super::{Run, sum};

/// A person who is held tries once more, and then looks for the record.
pub const PROMPT_ATTEMPTS: u64 = 2;
/// An operator on a timer of seconds reaches the longest wait in two steps.
const GROWTH: i32 = 5;
/// A repeat that comes later than this is a first attempt again. So the stored time of an ask
/// that goes on is never older than twice this, and the ask is still reported if it is stranded.
pub const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(5);

/// The longer its writer has been at it, the longer a repeat waits.
pub fn wait_of_repeat(first_attempt: Timestamp, repeat: Timestamp) -> SignedDuration {
    let wait = repeat.duration_since(first_attempt).saturating_mul(GROWTH);
    wait.clamp(SignedDuration::ZERO, LONGEST_WAIT)
}

/// Whether a write at that time may be a repeat of `run` that a guard pod has yet to store.
pub fn may_be_waiting(history: &[Run], run: &Run, written: Timestamp, now: Timestamp) -> bool {
    let own = history.iter().filter(|other| other.record.writer() == run.record.writer());
    let alike = own.take_while(|other| other.record.asked == run.record.asked);
    let (attempts, first) = alike.fold((0, run.first_seen), |(attempts, first), other| {
        (sum(attempts, other.count), first.min(other.first_seen))
    });
    attempts >= PROMPT_ATTEMPTS
        && written.duration_since(run.last_seen) <= LONGEST_WAIT * 2
        && now.duration_since(written) <= wait_of_repeat(first, written)
}
