//! `det run` and `det check`: against a scripted det, and against the real det, ssh and sshd.
#![cfg(test)]

mod real_connection;
mod real_endings;
mod real_node;
mod scripted;
mod site;
