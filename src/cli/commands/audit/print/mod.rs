//! What `audit` prints.

pub mod runs;
pub mod summary;
#[cfg(test)]
mod tests;
