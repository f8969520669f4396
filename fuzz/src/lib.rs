//! What several fuzz targets share.

pub mod json;
#[cfg(feature = "parse")]
pub mod rows;

/// The choices of one mutation. libFuzzer supplies the seed, so that a search can be repeated.
#[derive(Debug)]
pub struct Choices(fastrand::Rng);

impl Choices {
    pub fn new(seed: u32) -> Self {
        Self(fastrand::Rng::with_seed(seed.into()))
    }

    /// Returns a number below `count`, or 0 if there is none.
    pub fn below(&mut self, count: usize) -> usize {
        self.0.usize(..count.max(1))
    }

    /// Returns one of the words of `list`, which are separated by white space.
    pub fn word<'a>(&mut self, list: &'a str) -> &'a str {
        let words: Vec<_> = list.split_ascii_whitespace().collect();
        words[self.below(words.len())]
    }
}

/// Hands a mutated input to libFuzzer. Without one that fits, libFuzzer mutates the bytes itself.
pub fn replace_or_mutate(data: &mut [u8], size: usize, max: usize, new: Option<Vec<u8>>) -> usize {
    match new.filter(|new| new.len() <= max) {
        Some(new) => {
            data[..new.len()].copy_from_slice(&new);
            new.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max),
    }
}
