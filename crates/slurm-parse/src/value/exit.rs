use std::fmt;
use std::str::FromStr;

use super::error::ValueError;
use super::text::{number, pad};

/// The exit code and signal of a job's script or of a step: `7:0` is exit code 7, and `0:9` is
/// signal 9.
///
/// A bare number is a wait status, as older releases of squeue print it: `1792` is `7:0`. Use the
/// [`State`](crate::State) to tell success, because a cancelled job also shows `0:0`. Before Slurm
/// 25.11, sacct subtracts 128 from a code of 128 or more.
///
/// ```
/// let exit: slurm_parse::Exit = "0:9".parse()?;
/// assert_eq!((exit.code(), exit.signal()), (0, 9));
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Exit {
    code: u32,
    signal: u32,
}

impl Exit {
    /// The exit code, which is 0 after a signal.
    pub fn code(self) -> u32 {
        self.code
    }

    /// The signal, or 0. Slurm also reports its own failures here: 53 for a launch, 125 for memory.
    pub fn signal(self) -> u32 {
        self.signal
    }
}

impl FromStr for Exit {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let exit = match text.split_once(':') {
            Some((code, signal)) => {
                number(code).zip(number(signal)).map(|(code, signal)| Self { code, signal })
            }
            None => number(text).map(|status: u32| match status & 0x7f {
                0 => Self { code: (status >> 8) & 0xff, signal: 0 },
                signal => Self { code: 0, signal },
            }),
        };
        exit.ok_or_else(|| ValueError::invalid(text, "an exit code such as 7:0"))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        write!(f, "{}:{}", self.code, self.signal)
    }
}
