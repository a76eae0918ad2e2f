//! A file or a folder for each command. None uses another.

pub mod audit;
pub mod doctor;
pub mod explain;
pub mod freeze;
pub mod review;
pub mod serve;
pub mod status;
