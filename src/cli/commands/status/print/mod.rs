//! What `status` prints.

pub mod rows;
pub mod summary;
