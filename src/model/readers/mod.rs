//! Reads other programs' objects and files, in bounded memory.

pub mod bounded;
pub mod document;
pub(super) mod hpa;
mod metadata;
pub(super) mod namespace;
pub(super) mod scaled_object;
