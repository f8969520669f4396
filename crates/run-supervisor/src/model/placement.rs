//! Lets the records of many runs share one copy of their placement.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::backend::Placement;

/// How many different placements each thread remembers.
const REMEMBERED: usize = 16;

thread_local! {
    /// The placements that this thread decoded last, oldest first, each with its JSON text.
    static DECODED: RefCell<Vec<(Box<RawValue>, SharedPlacement)>> = RefCell::default();
}

/// A run's placement. Runs of one profile have the same one, and its settings would otherwise take
/// half of each record's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedPlacement(Arc<Placement>);

impl From<Placement> for SharedPlacement {
    fn from(placement: Placement) -> Self {
        Self(Arc::new(placement))
    }
}

impl Deref for SharedPlacement {
    type Target = Placement;

    fn deref(&self) -> &Placement {
        &self.0
    }
}

impl Serialize for SharedPlacement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SharedPlacement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        DECODED.with_borrow_mut(|decoded| {
            if let Some((_, known)) = decoded.iter().find(|(known, _)| known.get() == text.get()) {
                return Ok(known.clone());
            }
            let new: Placement = serde_json::from_str(text.get()).map_err(D::Error::custom)?;
            let new = Self::from(new);
            if decoded.len() == REMEMBERED {
                decoded.remove(0);
            }
            decoded.push((text, new.clone()));
            Ok(new)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(cpus: usize) -> SharedPlacement {
        let placement = Placement::new("slurm", serde_json::json!({ "cpus": cpus }));
        let text = serde_json::to_string(&placement).unwrap();
        let shared: SharedPlacement = serde_json::from_str(&text).unwrap();
        assert_eq!((&*shared, serde_json::to_string(&shared).unwrap()), (&placement, text));
        shared
    }

    #[test]
    fn equal_placements_share_one_copy_until_many_others_have_been_read() {
        let first = round_trip(0);
        (1..REMEMBERED).for_each(|cpus| drop(round_trip(cpus)));
        assert!(Arc::ptr_eq(&first.0, &round_trip(0).0));
        round_trip(REMEMBERED);
        assert!(!Arc::ptr_eq(&first.0, &round_trip(0).0));
    }
}
