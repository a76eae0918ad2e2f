//! What the guard stores or sends. Other releases read these too, so they only ever gain fields.

pub mod annotations;
pub mod ledger;
pub mod note;
pub mod protocol;
pub(super) mod record;
mod setting_record;
pub mod uptime;
