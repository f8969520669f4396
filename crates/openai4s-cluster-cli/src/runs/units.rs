//! Parsers for sizes and durations. A fuzz target includes this file, so it uses no other module.

use std::num::NonZeroU64;
use std::time::Duration;

use openai4s_cluster::slurm_parse::TimeSpan;

/// Parses a size such as `500M` or `1.5G`, rounded up to whole MiB. As in Slurm, a unit is 1,024 of
/// the one below it, however it is spelt.
pub(crate) fn mebibytes(text: &str) -> Result<NonZeroU64, String> {
    const FORMS: &str = "write a size above zero with its unit, such as 500M, 16G or 1.5T";
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.len() > 18 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(FORMS.to_owned());
    }
    let digits: u128 = digits.parse().map_err(|_| FORMS)?;
    let unit_kib: u128 = match text[number.len()..].to_ascii_uppercase().as_str() {
        "" => return Err(format!("a bare number is ambiguous; write {text}M or {text}G")),
        "K" | "KB" | "KIB" => 1,
        "M" | "MB" | "MIB" => 1 << 10,
        "G" | "GB" | "GIB" => 1 << 20,
        "T" | "TB" | "TIB" => 1 << 30,
        _ => return Err(FORMS.to_owned()),
    };
    let size = (digits * unit_kib).div_ceil(1024 * 10u128.pow(fraction.len() as u32));
    u64::try_from(size).ok().and_then(NonZeroU64::new).ok_or_else(|| FORMS.to_owned())
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const FORMS: &str = "write 90s, 10m, 4h, 2d, 1h30m, or as Slurm does, 1-12:00:00";
    let is_digit = |c: char| c.is_ascii_digit();
    if !text.is_empty() && text.chars().all(is_digit) {
        return Err(format!("a bare number is ambiguous; write {text}s, {text}m or {text}h"));
    }
    if text.starts_with(is_digit) && text.contains([':', '-']) {
        let span = text.parse::<TimeSpan>().ok();
        return span.and_then(|span| span.duration()).ok_or_else(|| FORMS.to_owned());
    }
    let mut units = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)].into_iter();
    let seconds =
        text.to_ascii_lowercase().split_inclusive(|c| !is_digit(c)).try_fold(0u64, |sum, term| {
            // Each unit at most once, and the largest first.
            let (count, size) =
                units.find_map(|(unit, size)| Some((term.strip_suffix(unit)?, size)))?;
            sum.checked_add(count.parse::<u64>().ok()?.checked_mul(size)?)
        });
    seconds.filter(|_| !text.is_empty()).map(Duration::from_secs).ok_or_else(|| FORMS.to_owned())
}

#[cfg(test)]
mod tests {
    use super::{duration, mebibytes};

    #[test]
    fn sizes_need_a_unit_and_round_up_to_mebibytes() {
        let good =
            [("500M", 500), ("16G", 16_384), ("1.5gb", 1536), ("2TiB", 2 << 20), ("1025K", 2)];
        for (text, size) in good {
            assert_eq!(mebibytes(text).unwrap().get(), size, "{text}");
        }
        for text in [
            "500",
            "",
            "G",
            "0G",
            "-1G",
            "+1G",
            "1.2.3G",
            "1e3M",
            "1 G",
            "5X",
            "999999999999999999T",
        ] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_have_one_reading_or_none() {
        let good = [
            ("90s", 90),
            ("10m", 600),
            ("4h", 14_400),
            ("2d", 172_800),
            ("1h30m", 5400),
            ("45:00", 2700),
            ("1-06", 108_000),
            ("1-02:03:04", 93_784),
        ];
        for (text, seconds) in good {
            assert_eq!(duration(text).unwrap().as_secs(), seconds, "{text}");
        }
        for text in [
            "10",
            "",
            "m",
            "1.5h",
            "-5m",
            "1h30",
            "30m1h",
            "10ms",
            "99999999999999999999d",
            "UNLIMITED",
            "1:2:3:4",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
