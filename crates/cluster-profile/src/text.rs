//! What each kind of text may hold. A rule returns the requirement that was not met.

const MAX_NAME_BYTES: usize = 1024;
const MAX_TEXT_BYTES: usize = 64 * 1024;
/// A job is named `{prefix}-tok_{32 hex digits}`, in at most 180 bytes.
const MAX_PREFIX_BYTES: usize = 143;

pub(crate) type Rule = fn(&str) -> Result<(), String>;

pub(crate) fn require(holds: bool, requirement: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(requirement.to_owned()) }
}

fn plain(text: &str, longest: usize, allowed_controls: &str) -> Result<(), String> {
    if text.len() > longest {
        return Err(format!("must be at most {longest} bytes long"));
    }
    match text.chars().find(|&c| c.is_control() && !allowed_controls.contains(c)) {
        Some(c) => Err(format!("must not hold the control character {c:?}")),
        None => Ok(()),
    }
}

fn filled(text: &str) -> Result<(), String> {
    require(!text.trim().is_empty(), "must not be empty; give a value, or remove it")
}

/// Several lines, possibly none.
pub(crate) fn prose(text: &str) -> Result<(), String> {
    plain(text, MAX_TEXT_BYTES, "\n\t")
}

/// One short line, possibly empty.
pub(crate) fn label(text: &str) -> Result<(), String> {
    plain(text, MAX_NAME_BYTES, "")
}

/// One short line.
pub(crate) fn name(text: &str) -> Result<(), String> {
    filled(text).and_then(|()| label(text))
}

/// One line.
pub(crate) fn line(text: &str) -> Result<(), String> {
    filled(text).and_then(|()| plain(text, MAX_TEXT_BYTES, ""))
}

/// A scheduler's name for something, or a comma-separated list of them.
pub(crate) fn word(text: &str) -> Result<(), String> {
    name(text)?;
    // These come along when a name is pasted from a web page.
    let invisible = |c| matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}');
    match text.chars().find(|&c| c.is_whitespace() || invisible(c)) {
        Some(c) => Err(format!("must not hold a space or an invisible character, but has {c:?}")),
        None => Ok(()),
    }
}

pub(crate) fn cluster_name(text: &str) -> Result<(), String> {
    word(text)?;
    require(!text.contains(',') && !text.eq_ignore_ascii_case("all"), "must name one cluster")
}

pub(crate) fn gpu_type(text: &str) -> Result<(), String> {
    word(text)?;
    require(!text.contains([',', ':', '=']), "must be the type alone, such as \"a100\"")
}

pub(crate) fn job_name_prefix(text: &str) -> Result<(), String> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"_.:@-".contains(&b);
    require(
        (1..=MAX_PREFIX_BYTES).contains(&text.len()) && text.bytes().all(allowed),
        &format!("must be 1 to {MAX_PREFIX_BYTES} ASCII letters, digits or `_.:@-`"),
    )
}

pub(crate) fn variable_name(text: &str) -> Result<(), String> {
    name(text)?;
    require(
        text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
            && !text.starts_with(|c: char| c.is_ascii_digit()),
        "must hold only names of variables, such as \"LD_LIBRARY_PATH\", without values or patterns",
    )
}

/// The name of one of Slurm's MPI plugins.
pub(crate) fn mpi_type(text: &str) -> Result<(), String> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'_';
    require(
        (1..=64).contains(&text.len()) && text.bytes().all(allowed),
        "must be the name of one of Slurm's MPI plugins, such as \"pmi2\" or \"pmix\"",
    )
}

/// Linux allows 15 bytes in the name of a network interface.
pub(crate) fn interface(text: &str) -> Result<(), String> {
    word(text)?;
    require(
        text.len() <= 15 && !text.contains(['/', ',']),
        "must be the name of one network interface, such as \"ib0\"",
    )
}

pub(crate) fn path(text: &str) -> Result<(), String> {
    line(text)?;
    let other_user = text.starts_with('~') && text != "~" && !text.starts_with("~/");
    require(!other_user, "must not start with `~user`; write the whole path")
}
