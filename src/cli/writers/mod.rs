//! Who writes a count, what they keep doing, and whether they still ask.

pub mod actor;
pub mod repeats;
pub mod risk;
