//! Decides who gets each rank's seat. No I/O: the caller spends the credentials.

use std::collections::HashMap;

use bootstrap_cred::AllocationId;

use crate::hello::{Hello, ResumeKey};

/// Numbers connections in their order of arrival.
pub(crate) type VisitorId = usize;

pub(crate) struct Judge {
    allocation: AllocationId,
    epoch: u64,
    size: u32,
    /// The ranks that were admitted, with the key that lets each back in.
    seats: HashMap<u32, Option<ResumeKey>>,
    /// The credentials being spent, by the connection that brought each.
    spending: HashMap<u32, Vec<Spending>>,
}

struct Spending {
    brought_by: VisitorId,
    key: Option<ResumeKey>,
    /// The same worker's latest connection.
    answer_to: VisitorId,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    Resume(u32),
    /// Spend the credential, and then call [`Judge::settle`].
    Spend,
    /// This worker's credential is being spent already. The verdict goes to this connection.
    Replace(VisitorId),
    Refuse(&'static str),
}

impl Judge {
    pub(crate) fn new(allocation: AllocationId, epoch: u64, size: u32) -> Self {
        Self { allocation, epoch, size, seats: HashMap::new(), spending: HashMap::new() }
    }

    pub(crate) fn hear(&mut self, visitor: VisitorId, hello: &Hello) -> Ruling {
        let claims = hello.credential.claims();
        if claims.allocation() != &self.allocation {
            return Ruling::Refuse("wrong_allocation");
        } else if claims.epoch() != self.epoch {
            let stale = claims.epoch() < self.epoch;
            return Ruling::Refuse(if stale { "stale_epoch" } else { "wrong_epoch" });
        }
        let rank = claims.rank();
        if rank >= self.size {
            return Ruling::Refuse("rank_out_of_range");
        }
        let same_worker = |key: &Option<ResumeKey>| key.is_some() && *key == hello.key;
        match self.seats.get(&rank) {
            Some(key) if same_worker(key) => return Ruling::Resume(rank),
            Some(_) => return Ruling::Refuse("rank_taken"),
            None => {}
        }
        // Nothing is verified yet, so one claim to a seat must not shut out another.
        let spending = self.spending.entry(rank).or_default();
        if let Some(earlier) = spending.iter_mut().find(|earlier| same_worker(&earlier.key)) {
            return Ruling::Replace(std::mem::replace(&mut earlier.answer_to, visitor));
        }
        spending.push(Spending { brought_by: visitor, key: hello.key, answer_to: visitor });
        Ruling::Spend
    }

    /// Takes the authority's verdict, and says which connection gets which answer.
    pub(crate) fn settle(
        &mut self,
        brought_by: VisitorId,
        rank: u32,
        spent: Result<(), &'static str>,
    ) -> Option<(VisitorId, Result<(), &'static str>)> {
        let spending = self.spending.get_mut(&rank)?;
        let index = spending.iter().position(|entry| entry.brought_by == brought_by)?;
        let Spending { key, answer_to, .. } = spending.swap_remove(index);
        if spending.is_empty() {
            self.spending.remove(&rank);
        }
        if spent.is_ok() && self.seats.contains_key(&rank) {
            return Some((answer_to, Err("rank_taken")));
        } else if spent.is_ok() {
            self.seats.insert(rank, key);
        }
        Some((answer_to, spent))
    }
}

#[cfg(test)]
mod tests {
    use bootstrap_cred::{Authority, Claims};

    use super::*;

    fn hello(key: Option<ResumeKey>) -> Hello {
        let claims = Claims::new("run".parse().unwrap(), 0, 0);
        let ttl = std::time::Duration::from_secs(60);
        Hello { key, credential: Authority::in_memory().issue(&claims, ttl).unwrap() }
    }

    #[test]
    fn a_worker_that_redials_while_its_credential_is_being_spent_gets_the_verdict() {
        let mut judge = Judge::new("run".parse().unwrap(), 0, 1);
        let [worker, rival] = [(); 2].map(|()| hello(ResumeKey::random().ok()));
        assert_eq!(judge.hear(1, &rival), Ruling::Spend);
        assert_eq!(judge.hear(2, &worker), Ruling::Spend);
        assert_eq!(judge.hear(3, &worker), Ruling::Replace(2));
        assert_eq!(judge.settle(2, 0, Ok(())), Some((3, Ok(()))));
        assert_eq!(judge.settle(1, 0, Ok(())), Some((1, Err("rank_taken"))));
        assert_eq!(judge.hear(4, &worker), Ruling::Resume(0));
    }

    #[test]
    fn having_no_key_is_not_having_the_same_key() {
        let mut judge = Judge::new("run".parse().unwrap(), 0, 1);
        assert_eq!([1, 2].map(|id| judge.hear(id, &hello(None))), [Ruling::Spend, Ruling::Spend]);
        judge.settle(1, 0, Ok(()));
        assert_eq!(judge.hear(3, &hello(None)), Ruling::Refuse("rank_taken"));
    }
}
