//! The secret path by which the guard knows the API server.
//!
//! The API server has no other proof that a managed cluster lets it give. A new path is published
//! only once every replica has had time to learn it, and the old one is believed until every API
//! server has had time to forget it.

use std::time::Instant;

use anyhow::{Result, anyhow};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use parking_lot::RwLock;

use super::rotation::TRUST_DELAY;
use crate::api::SECRET_PATH_START;

const RANDOM_DIGITS: usize = 32;
/// What the charts up to 0.2.0 set, and all that their pods serve.
pub const ROLLED_BACK: &str = "/mutate";

pub fn generate() -> Result<String> {
    let mut bytes = [0; RANDOM_DIGITS / 2];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(format!("{SECRET_PATH_START}{:0RANDOM_DIGITS$x}", u128::from_ne_bytes(bytes)))
}

pub fn is_well_formed(path: &str) -> bool {
    path.strip_prefix(SECRET_PATH_START).is_some_and(|digits| {
        digits.len() == RANDOM_DIGITS
            && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    })
}

/// The paths on which a review is believed. It has no `Debug`, so that none reaches a log.
#[derive(Default)]
pub struct Paths(RwLock<Vec<Known>>);

struct Known {
    path: String,
    since: Instant,
    /// Absent while it is in the Secret or the webhook configuration.
    until: Option<Instant>,
}

impl Known {
    fn is_believed(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Paths {
    pub fn believes(&self, path: &str, now: Instant) -> bool {
        self.0.read().iter().any(|known| {
            known.is_believed(now)
                && verify_slices_are_equal(known.path.as_bytes(), path.as_bytes()).is_ok()
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    /// Takes all that are in the Secret and the webhook configuration now.
    pub(super) fn update<'a>(&self, current: impl IntoIterator<Item = &'a str>, now: Instant) {
        let mut all = self.0.write();
        all.retain(|known| known.is_believed(now));
        for known in all.iter_mut() {
            known.until.get_or_insert(now + TRUST_DELAY);
        }
        for path in current.into_iter().filter(|path| is_well_formed(path)) {
            match all.iter_mut().find(|known| known.path == path) {
                Some(known) => known.until = None,
                None => all.push(Known { path: path.to_owned(), since: now, until: None }),
            }
        }
    }

    /// The path that a webhook should have, given the one that it has and the Secret's.
    pub(super) fn to_publish<'a>(
        &self,
        published: &'a str,
        stored: &'a str,
        now: Instant,
    ) -> &'a str {
        let stays = if published == ROLLED_BACK {
            // Under a running pod this is a rollback, and the pods to come could not undo a change.
            !self.is_empty()
        } else {
            let is_learnt =
                |known: &Known| known.path == stored && now >= known.since + TRUST_DELAY;
            is_well_formed(published) && !self.0.read().iter().any(is_learnt)
        };
        if stays { published } else { stored }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_random_path_is_believed() {
        let (paths, path, now) = (Paths::default(), generate().unwrap(), Instant::now());
        let others = ["", "/", "/mutate", "/mutate/", &path[..path.len() - 1], &format!("{path}0")];
        paths.update(others, now);
        assert!(paths.is_empty());
        paths.update([&*path], now);
        assert!(paths.believes(&path, now) && !paths.believes(&generate().unwrap(), now));
        assert!(others.iter().all(|other| !paths.believes(other, now)));
    }

    #[test]
    fn a_new_path_waits_for_the_replicas_and_the_old_one_for_the_api_servers() {
        let (paths, start) = (Paths::default(), Instant::now());
        let [old, new] = [(); 2].map(|()| generate().unwrap());
        let after = |halves| start + TRUST_DELAY / 2 * halves;
        assert_eq!(paths.to_publish(&old, &new, start), old);
        paths.update([&*old, &*new], start);
        paths.update([&*old, &*new], after(1));
        assert_eq!(paths.to_publish(&old, &new, after(1)), old);
        assert_eq!(paths.to_publish(&old, &new, after(2)), new);

        paths.update([&*new], after(2));
        paths.update([&*new], after(3));
        assert!(paths.believes(&old, after(3)));
        assert!(!paths.believes(&old, after(4)) && paths.believes(&new, after(100)));
    }

    #[test]
    fn a_wrong_path_is_replaced_at_once_but_a_rollback_is_not_undone() {
        let (paths, path, now) = (Paths::default(), generate().unwrap(), Instant::now());
        assert_eq!(paths.to_publish(ROLLED_BACK, &path, now), path);
        paths.update([&*path], now);
        for (published, expected) in [("", &*path), ("/other", &path), (ROLLED_BACK, ROLLED_BACK)] {
            assert_eq!(paths.to_publish(published, &path, now), expected);
        }
    }
}
