use super::pattern::{MAX_HOSTS, MAX_NAME, NumberRange, invalid, is_name_byte, too_many};
use crate::value::error::ValueError;
use crate::value::text::is_nothing;

/// Neighbours that differ only in their final number.
#[derive(Default)]
struct PrefixGroup {
    prefix: String,
    ranges: Vec<NumberRange>,
}

impl PrefixGroup {
    fn push(&mut self, next: NumberRange) {
        let shown = |width: usize| width.max(next.first.max(1).ilog10() as usize + 1);
        match self.ranges.last_mut() {
            Some(range) if range.last + 1 == next.first && shown(range.width) == next.width => {
                range.last = next.first;
            }
            _ => self.ranges.push(next),
        }
    }

    fn write(&self, list: &mut Vec<String>) {
        let show = |&NumberRange { first, last, width }: &NumberRange| match last - first {
            0 => format!("{first:0width$}"),
            _ => format!("{first:0width$}-{last:0width$}"),
        };
        let ranges = self.ranges.iter().map(show).collect::<Vec<_>>().join(",");
        if ranges.contains([',', '-']) {
            list.push(format!("{}[{ranges}]", self.prefix));
        } else if !self.prefix.is_empty() || !ranges.is_empty() {
            list.push(format!("{}{ranges}", self.prefix));
        }
    }
}

/// Returns the patterns, and the number of hosts.
pub(super) fn compress<S: AsRef<str>>(
    hosts: impl IntoIterator<Item = S>,
) -> Result<(String, usize), ValueError> {
    let (mut list, mut group, mut len) = (Vec::new(), PrefixGroup::default(), 0);
    for host in hosts {
        let host = host.as_ref();
        if is_nothing(host) || host.len() > MAX_NAME || !host.bytes().all(is_name_byte) {
            return Err(invalid(host));
        }
        len += 1;
        if len as u64 > MAX_HOSTS {
            return Err(too_many(host));
        }
        let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = NumberRange::parse(&host[stem.len()..]);
        let prefix = if number.is_some() { stem } else { host };
        if number.is_none() || group.ranges.is_empty() || group.prefix != prefix {
            group.write(&mut list);
            group = PrefixGroup { prefix: prefix.to_owned(), ranges: Vec::new() };
        }
        if let Some(number) = number {
            group.push(number);
        }
    }
    group.write(&mut list);
    Ok((list.join(","), len))
}
