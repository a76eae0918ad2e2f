//! One pass of the HPA controller: what each metric proposes, and what stands in its way.

pub mod constraints;
pub mod proposal;
#[cfg(test)]
mod tests;
