//! The gate's reader and its judge, without sockets, for the fuzz target.

use bootstrap_cred::{AllocationId, Authority};

use crate::hello::Hello;
use crate::judge::{Judge, Ruling};

/// A gate that is handed each connection's first line.
#[allow(missing_debug_implementations, reason = "it holds the resume keys")]
pub struct Desk(Judge);

impl Desk {
    pub fn new(allocation: AllocationId, epoch: u64, size: u32) -> Self {
        Self(Judge::new(allocation, epoch, size))
    }

    /// The rank that is admitted, and whether it resumed.
    pub fn hear(
        &mut self,
        authority: &Authority,
        line: &[u8],
        encrypted: bool,
    ) -> Option<(u32, bool)> {
        let hello = Hello::parse(line, encrypted).ok()?;
        let rank = hello.credential.claims().rank();
        match self.0.hear(0, &hello) {
            Ruling::Resume(rank) => Some((rank, true)),
            Ruling::Spend => {
                let spent = authority.consume(&hello.credential).map(drop).map_err(|e| e.code());
                self.0.settle(0, rank, spent)?.1.ok().map(|()| (rank, false))
            }
            Ruling::Replace(_) | Ruling::Refuse(_) => None,
        }
    }
}
