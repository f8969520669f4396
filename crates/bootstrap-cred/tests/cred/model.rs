//! Random operations by two processes, with power cuts and a wild clock, against a simple model.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bootstrap_cred::{Authority, Claims, Credential, MAX_LIFETIME};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::sim::{SimDisk, Survives};
use crate::support::*;

#[derive(Clone, Debug)]
enum Step {
    Issue(Claims, u64),
    Consume(Index),
    Fence(Claims),
    Revoke(Claims),
    Clock(f64),
    PowerCut(u64),
    Rotate,
}

fn step() -> impl Strategy<Value = Step> {
    let place = (select(&["a", "b", "c"][..]), 0..3u64, select(&[0, 1, 31, 32, u32::MAX][..]))
        .prop_map(|(allocation, epoch, rank)| claims(allocation, epoch, rank));
    let ttl = select(vec![60, 3600, 86_400, MAX_LIFETIME.as_secs()]);
    let leap = select(&[2.0, -2.0, 3000.0, -3000.0, 95_000.0, -95_000.0, 3e6, -1e6][..]);
    prop_oneof![
        30 => (place.clone(), ttl).prop_map(|(place, ttl)| Step::Issue(place, ttl)),
        50 => any::<Index>().prop_map(Step::Consume),
        3 => place.clone().prop_map(Step::Fence),
        1 => place.prop_map(Step::Revoke),
        6 => leap.prop_map(Step::Clock),
        6 => any::<u64>().prop_map(Step::PowerCut),
        1 => Just(Step::Rotate),
    ]
}

#[derive(Default)]
struct Allocation {
    epoch: u64,
    revoked: bool,
    spent: HashSet<(u64, u32)>,
    last_expiry: f64,
}

#[derive(Default)]
struct Model {
    allocations: HashMap<String, Allocation>,
    floor: f64,
}

impl Model {
    fn forget(&mut self, now: f64) {
        self.allocations.retain(|_, allocation| {
            let horizon = (allocation.last_expiry / 3600.0).ceil() * 3600.0;
            let is_due = horizon + RETENTION.as_secs_f64() <= now;
            self.floor = self.floor.max(if is_due { horizon } else { 0.0 });
            !is_due
        });
    }

    fn enter(&mut self, claims: &Claims, expiry: f64) -> Result<&mut Allocation, &'static str> {
        let allocation = self.allocations.entry(claims.allocation().to_string()).or_default();
        if allocation.revoked {
            return Err("revoked");
        }
        if claims.epoch() < allocation.epoch {
            return Err("stale_epoch");
        }
        allocation.epoch = claims.epoch();
        allocation.last_expiry = allocation.last_expiry.max(expiry);
        Ok(allocation)
    }

    fn issue(&mut self, claims: &Claims, expiry: f64) -> &'static str {
        if expiry <= self.floor {
            "clock_behind"
        } else {
            self.enter(claims, expiry).err().unwrap_or("ok")
        }
    }

    fn consume(&mut self, claims: &Claims, expiry: f64, now: f64) -> &'static str {
        if expiry <= now.max(self.floor) {
            return "expired";
        }
        match self.enter(claims, expiry).map(|at| at.spent.insert((claims.epoch(), claims.rank())))
        {
            Ok(true) => "ok",
            Ok(false) => "replayed",
            Err(refusal) => refusal,
        }
    }
}

struct Issued {
    credential: Credential,
    expiry: f64,
    is_void: bool,
    was_admitted: bool,
}

fn check(steps: Vec<(bool, Step)>) {
    let (mut disk, clock) = (SimDisk::default(), TestClock::at(START));
    let mut processes = [(); 2].map(|()| clock.open(&disk).unwrap());
    let (mut model, mut issued) = (Model::default(), Vec::<Issued>::new());
    for (second, step) in steps {
        let (authority, now) = (&processes[usize::from(second)], clock.seconds());
        let longest = |model: &Model| now.max(model.floor) + MAX_LIFETIME.as_secs_f64();
        match step {
            Step::Clock(leap) => {
                clock.set(now + leap);
                continue;
            }
            Step::Consume(_) if issued.is_empty() => continue,
            _ => model.forget(now),
        }
        match step {
            Step::Issue(claims, ttl) => {
                let (result, expiry) =
                    (authority.issue(&claims, Duration::from_secs(ttl)), now + ttl as f64);
                assert_eq!(
                    code(result.as_ref().map_err(Clone::clone)),
                    model.issue(&claims, expiry)
                );
                let keep =
                    |credential| Issued { credential, expiry, is_void: false, was_admitted: false };
                issued.extend(result.map(keep));
            }
            Step::Consume(index) => {
                let it = index.get_mut(&mut issued);
                let expected = match it.is_void {
                    true => "forged",
                    false => model.consume(it.credential.claims(), it.expiry, now),
                };
                assert_eq!(code(authority.consume(&it.credential)), expected);
                assert!(expected != "ok" || !std::mem::replace(&mut it.was_admitted, true));
            }
            Step::Fence(claims) => {
                let refusal =
                    model.enter(&claims, longest(&model)).err().filter(|&code| code != "revoked");
                let result = code(authority.fence(claims.allocation(), claims.epoch()));
                assert_eq!(result, refusal.unwrap_or("ok"));
            }
            Step::Revoke(place) => {
                authority.revoke(place.allocation()).unwrap();
                let last = Claims::new(place.allocation().clone(), u64::MAX, 0);
                if let Ok(allocation) = model.enter(&last, longest(&model)) {
                    allocation.revoked = true;
                }
            }
            Step::PowerCut(seed) => {
                disk = disk.after_power_cut(Survives::Pieces(seed));
                processes = [(); 2].map(|()| clock.open(&disk).unwrap());
            }
            Step::Rotate => {
                Authority::builder(disk.clone()).rotate().unwrap();
                issued.iter_mut().for_each(|it| it.is_void = true);
                model = Model::default();
            }
            Step::Clock(_) => {}
        }
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn every_verdict_is_the_models(
        steps in prop::collection::vec((any::<bool>(), step()), 1..120),
    ) {
        check(steps);
    }
}
