//! Formats, tables, colours and progress.

pub mod choice;
pub mod output;
pub mod rows;
pub mod table;
