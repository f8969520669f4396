//! What the fence remembers. Records only ever add to it, so repeating one changes nothing.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use sha2::{Digest, Sha256};

/// How long an allocation is remembered past its horizon.
const RETENTION: Duration = Duration::from_hours(24);
/// Dropping allocations rewrites the log, so a state with this many drops several hours' at once.
const LARGE_STATE: usize = 10_000;
const LARGE_STATE_DELAY: Duration = Duration::from_hours(7);

/// A digest that stands for an id, so that every record and entry has one small size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(pub(super) [u64; 2]);

impl Key {
    pub(crate) fn allocation(id: &str) -> Self {
        Self::digest(b'a', id)
    }

    /// A nonce that Python spent. It is kept as a revoked allocation, since its rank is unknown.
    pub(crate) fn nonce(nonce: &str) -> Self {
        Self::digest(b'n', nonce)
    }

    /// The fact of an import, which puts even an empty fence in use.
    pub(crate) fn import() -> Self {
        Self::digest(b'i', "")
    }

    fn digest(kind: u8, text: &str) -> Self {
        let digest = Sha256::new().chain_update([kind]).chain_update(text).finalize();
        let (words, _) = digest.as_chunks();
        Self([u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])])
    }

    fn groups(self) -> RangeInclusive<(Self, u32)> {
        (self, 0)..=(self, u32::MAX)
    }
}

/// A time in whole hours since 1970. Being coarse, it lets an hour's credentials share one record,
/// and has the fence forget at most once an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hour(pub(super) u32);

impl Hour {
    /// Where every time too far off to count ends up.
    const NEVER: Self = Self(u32::MAX);

    pub(crate) fn at_or_after(seconds: f64) -> Self {
        let hour = Self((seconds / 3600.0) as u32);
        if hour.seconds() < seconds { Self(hour.0.saturating_add(1)) } else { hour }
    }

    fn seconds(self) -> f64 {
        f64::from(self.0) * 3600.0
    }

    fn is_forgotten_at(self, now: f64) -> bool {
        self != Self::NEVER && self.seconds() + RETENTION.as_secs_f64() <= now
    }
}

/// An allocation's current attempt, and whether it was revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AllocationStatus {
    pub(crate) epoch: u64,
    /// No credential of the allocation outlives this.
    pub(crate) horizon: Hour,
    pub(crate) revoked: bool,
}

/// Spent ranks: bit `n` stands for rank `32 * group + n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RankBitmap {
    pub(super) group: u32,
    pub(super) bits: u32,
}

impl RankBitmap {
    pub(super) fn only(rank: u32) -> Self {
        Self { group: rank / u32::BITS, bits: 1 << (rank % u32::BITS) }
    }
}

/// The allocation has got at least this far, and these ranks are spent at this epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogRecord {
    pub(crate) key: Key,
    pub(crate) status: AllocationStatus,
    pub(crate) spent: RankBitmap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Allocation {
    status: AllocationStatus,
    /// The spent ranks of group 0. Most gangs have no other, and so cost one lookup and not two.
    first_group: u32,
}

/// B-trees, because a hash table stalls and doubles its memory as it grows.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct FenceState {
    allocations: BTreeMap<Key, Allocation>,
    /// The later groups, and only of the current epoch: older ones are refused as a whole.
    spent: BTreeMap<(Key, u32), u32>,
    /// No horizon is earlier.
    earliest: Option<Hour>,
    /// What expires by this time may have been forgotten, so it is expired whatever the clock says.
    floor: f64,
}

impl FenceState {
    pub(super) fn status(&self, key: Key) -> Option<AllocationStatus> {
        self.allocations.get(&key).map(|entry| entry.status)
    }

    pub(super) fn is_spent(&self, key: Key, rank: u32) -> bool {
        let RankBitmap { group, bits } = RankBitmap::only(rank);
        let spent = match group {
            0 => self.allocations.get(&key).map(|entry| entry.first_group),
            _ => self.spent.get(&(key, group)).copied(),
        };
        spent.is_some_and(|spent| spent & bits != 0)
    }

    /// Whether Python spent this nonce. Looking up a fresh key in a large state misses every cache,
    /// so the import's own record, which outlives its nonces, is asked for first.
    pub(super) fn is_imported(&self, nonce: Key) -> bool {
        static IMPORT: LazyLock<Key> = LazyLock::new(Key::import);
        self.allocations.contains_key(&IMPORT) && self.allocations.contains_key(&nonce)
    }

    pub(super) fn floor(&self) -> f64 {
        self.floor
    }

    pub(super) fn raise_floor(&mut self, floor: f64) {
        self.floor = self.floor.max(floor);
    }

    /// The number of [`records`](Self::records).
    pub(super) fn record_count(&self) -> u64 {
        (self.allocations.len() + self.spent.len()) as u64
    }

    /// Applies a record, and returns `true` if the state changed.
    pub(super) fn apply(&mut self, LogRecord { key, status, spent }: LogRecord) -> bool {
        let known = self.allocations.len();
        let entry = self.allocations.entry(key).or_insert(Allocation { status, first_group: 0 });
        let before = entry.status;
        let after = AllocationStatus {
            epoch: before.epoch.max(status.epoch),
            horizon: before.horizon.max(status.horizon),
            revoked: before.revoked || status.revoked,
        };
        entry.status = after;
        self.earliest = Some(self.earliest.map_or(after.horizon, |hour| hour.min(after.horizon)));
        if (after.epoch, after.revoked) != (before.epoch, before.revoked) {
            entry.first_group = 0;
            self.spent.extract_if(key.groups(), |_, _| true).for_each(drop);
        }
        let mut changed = after != before;
        if spent.bits != 0 && status.epoch == after.epoch && !after.revoked {
            let bits = match spent.group {
                0 => &mut entry.first_group,
                group => self.spent.entry((key, group)).or_default(),
            };
            changed |= *bits & spent.bits != spent.bits;
            *bits |= spent.bits;
        }
        changed || self.allocations.len() != known
    }

    /// Returns `true` if the allocation's retention has ended, and it has not been dropped yet.
    pub(super) fn is_outdated(&self, key: Key, now: f64) -> bool {
        self.earliest.is_some_and(|hour| hour.is_forgotten_at(now))
            && self.status(key).is_some_and(|status| status.horizon.is_forgotten_at(now))
    }

    /// Calls [`forget`](Self::forget), unless the state is large and that can wait.
    pub(super) fn forget_if_due(&mut self, now: f64) -> bool {
        let is_large = self.allocations.len() >= LARGE_STATE;
        let delay = if is_large { LARGE_STATE_DELAY.as_secs_f64() } else { 0.0 };
        self.earliest.is_some_and(|hour| hour.is_forgotten_at(now - delay)) && self.forget(now)
    }

    /// Drops the allocations whose retention has ended, and returns `true` if there were any.
    pub(super) fn forget(&mut self, now: f64) -> bool {
        if !self.earliest.is_some_and(|hour| hour.is_forgotten_at(now)) {
            return false;
        }
        let known = self.allocations.len();
        let due =
            self.allocations.extract_if(.., |_, entry| entry.status.horizon.is_forgotten_at(now));
        for (key, Allocation { status, .. }) in due {
            self.spent.extract_if(key.groups(), |_, _| true).for_each(drop);
            // Using `now` would refuse all credentials for years if the clock once jumped years
            // ahead.
            self.floor = self.floor.max(status.horizon.seconds());
        }
        self.earliest = self.allocations.values().map(|entry| entry.status.horizon).min();
        self.allocations.len() != known
    }

    /// Records that rebuild this state, the floor aside.
    pub(super) fn records(&self) -> impl Iterator<Item = LogRecord> {
        self.allocations.iter().flat_map(|(&key, &Allocation { status, first_group })| {
            let later = self
                .spent
                .range(key.groups())
                .map(|(&(_, group), &bits)| RankBitmap { group, bits });
            std::iter::once(RankBitmap { group: 0, bits: first_group })
                .chain(later)
                .map(move |spent| LogRecord { key, status, spent })
        })
    }
}
