//! The gate's parser and admission logic, without sockets, for the fuzz target.

use bootstrap_cred::{AllocationId, Authority};

use crate::admission_state::{AdmissionRules, AdmissionState, Decision};
use crate::hello::Hello;

/// A gate that is handed each connection's first line.
#[allow(missing_debug_implementations, reason = "it holds the resume keys")]
pub struct OfflineGate(AdmissionState);

impl OfflineGate {
    pub fn new(allocation: AllocationId, epoch: u64, size: u32) -> Self {
        Self(AdmissionState::new(allocation, epoch, size))
    }

    /// The rank that is admitted, and whether it resumed.
    pub fn on_hello(
        &mut self,
        authority: &Authority,
        line: &[u8],
        encrypted: bool,
    ) -> Option<(u32, bool)> {
        let hello = Hello::parse(line, encrypted).ok()?;
        let rank = hello.credential.claims().rank();
        match self.0.on_hello(0, &hello) {
            Decision::Resume => Some((rank, true)),
            Decision::Verify => {
                let spent = authority.consume(&hello.credential).map(drop).map_err(|e| e.code());
                self.0.on_verified(0, rank, spent)?.1.ok().map(|()| (rank, false))
            }
            Decision::Replace(_) | Decision::Refuse(_) => None,
        }
    }
}
