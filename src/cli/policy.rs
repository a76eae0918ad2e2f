//! The settings of the rules, which `serve` and `review` share.

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, Args};

use crate::admission::Guard;
use crate::cli::terminal::choice::one_of;
use crate::index::Index;
use crate::model::{Kind, Mode, OwnerKind, ScaleWrites};
use crate::policy::{FollowUpSettings, Settings};
use crate::text;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Rules")]
pub struct Options {
    /// What to do about a write that the rules would change
    #[arg(long, env = "HPA_GUARD_MODE", value_parser = one_of::<Mode>(), default_value = "enforce")]
    mode: Mode,
    /// What to do about an untrusted write to /scale; keep needs the HPA controller among
    /// --autoscaler-users
    #[arg(long, env = "HPA_GUARD_SCALE_WRITES", value_parser = one_of::<ScaleWrites>())]
    #[arg(default_value = "clamp")]
    scale_writes: ScaleWrites,
    /// Users whose counts always pass
    #[arg(long, env = "HPA_GUARD_TRUSTED_USERS", value_delimiter = ',', value_name = "USERS")]
    trusted_users: Vec<String>,
    /// Groups whose counts always pass
    #[arg(long, env = "HPA_GUARD_TRUSTED_GROUPS", value_delimiter = ',', value_name = "GROUPS")]
    trusted_groups: Vec<String>,
    /// The HPA controller's user names, which are trusted too
    #[arg(long, env = "HPA_GUARD_AUTOSCALER_USERS", value_delimiter = ',', value_name = "USERS")]
    #[arg(default_values_t = Settings::default().autoscaler_users)]
    autoscaler_users: Vec<String>,
    /// Leave the count unowned, so that an unforced server-side apply does not conflict
    #[arg(long, env = "HPA_GUARD_RELEASE_OWNERSHIP", action = ArgAction::Set)]
    #[arg(default_value_t = true)]
    release_ownership: bool,
    /// Field managers for which the HPA stays the owner of the count
    #[arg(long, env = "HPA_GUARD_KEEP_MANAGERS", value_delimiter = ',', value_name = "MANAGERS")]
    #[arg(default_values_t = Settings::default().keep_managers)]
    keep_managers: Vec<String>,
    /// More kinds to guard, such as clonesets.apps.kruise.io:CloneSet:.spec.replicas
    #[arg(
        long,
        env = "HPA_GUARD_EXTRA_KINDS",
        value_delimiter = ',',
        value_name = "RESOURCE.GROUP:KIND:PATH"
    )]
    extra_kinds: Vec<Kind>,
    /// Finish holds by follow-up writes; the value is the server's own user name
    #[arg(long, env = "HPA_GUARD_FOLLOW_UP_AS", value_name = "USER")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    follow_up_as: Option<String>,
    /// Owners that are told the live count, such as caches.example.com:Cache:.spec.size:{name}
    #[arg(long, env = "HPA_GUARD_OWNERS", value_delimiter = ',', requires = "follow_up_as")]
    #[arg(value_name = "RESOURCE.GROUP:KIND:PATH[:WORKLOAD]")]
    owners: Vec<OwnerKind>,
    /// Whom to ask, or a link; it is added to each warning and Event
    #[arg(long, env = "HPA_GUARD_CONTACT", value_name = "TEXT", value_parser = contact)]
    contact: Option<String>,
}

/// As it ends a message.
fn contact(whom: &str) -> Result<String, &'static str> {
    match text::plain(whom.trim()) {
        whom if whom.is_empty() => Ok(String::new()),
        whom if whom.len() > 200 => Err("it may have at most 200 bytes"),
        whom => Ok(format!(" (help: {whom})")),
    }
}

/// An empty name would match a request that has none.
fn names(list: &[String]) -> Vec<String> {
    list.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

impl Options {
    pub fn guard(&self, index: Index) -> Guard {
        let settings = Settings {
            mode: self.mode,
            scale_writes: self.scale_writes,
            autoscaler_users: names(&self.autoscaler_users),
            trusted_users: names(&self.trusted_users),
            trusted_groups: names(&self.trusted_groups),
            release_ownership: self.release_ownership,
            keep_managers: names(&self.keep_managers),
            follow_up: self
                .follow_up_as
                .clone()
                .map(|user| FollowUpSettings { user, owners: self.owners.clone() }),
        };
        let mut guard = Guard::new(settings, self.extra_kinds.clone(), index);
        guard.contact = self.contact.clone().unwrap_or_default();
        guard
    }

    pub fn follows_up(&self) -> bool {
        self.follow_up_as.is_some()
    }
}
