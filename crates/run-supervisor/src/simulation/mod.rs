//! Drives the real reconciler against a simulated scheduler, disk and clock, and checks the promises.
//!
//! A schedule is a seed. It decides what users ask and on which of two hosts, which replies are lost
//! or late, when there are outages, preemptions and power cuts, and at which step each process dies.
//! Locks are local to each host, and reads may be stale. `SCHEDULES` sets how many schedules are
//! tried, and `SEED` the first.

mod cache;
mod disk;
mod jobs;
mod truth;

mod world;

mod calls;
mod promises;

mod process;

mod scheduler;

mod users;

mod schedules;
