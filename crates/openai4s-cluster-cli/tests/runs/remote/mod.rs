//! The commands and the library from another host, through a real ssh and a real sshd.

mod sshd;

mod laptop;

mod attached;
mod commands;
mod cuts;
mod input;
mod library;
mod login;
mod protocol;
mod snapshots;
mod sweeps;
