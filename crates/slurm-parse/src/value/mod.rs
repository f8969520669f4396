//! The values that Slurm prints, each with `FromStr` and, in Slurm's spelling, `Display`.

// What the values share.
mod digits;
mod error;
mod text;

// Values that stand alone.
mod exit;
mod hostlist;
mod memory;
mod node_state;
mod reason;
mod state;
mod tasks;
mod time_span;
mod timestamp;

// Values that are made of others.
mod job_id;
mod tres;

pub(crate) use digits::number_at;
pub use error::ValueError;
pub use exit::Exit;
pub use hostlist::{HostList, HostName, Hosts};
pub use job_id::{JobId, StepId};
pub use memory::{Memory, MemoryScope};
pub use node_state::NodeState;
pub use reason::Reason;
pub use state::{JobState, State, StateFlag};
pub use tasks::TaskSet;
pub use text::is_nothing;
pub(crate) use text::{count, number, pad, split_digits, strip_word, without_zero_fraction};
pub use time_span::TimeSpan;
pub use timestamp::Timestamp;
pub(crate) use timestamp::{is_epoch, standard_time};
pub use tres::Tres;
