//! The broker against real Slurm, and against stand-ins for the faults that it cannot stage.
#![cfg(test)]

mod control;
mod faults;
mod lookup;
mod outages;
mod site;
mod steps;
mod submit;
mod support;
mod users;
mod wrappers;
