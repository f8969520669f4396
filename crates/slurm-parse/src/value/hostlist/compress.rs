use super::{HostList, MAX_HOSTS, MAX_NAME, Range, invalid, is_name_byte, too_many};
use crate::ValueError;
use crate::value::is_nothing;

/// Neighbours that differ only in their final number.
#[derive(Default)]
struct Group {
    prefix: String,
    ranges: Vec<Range>,
}

impl Group {
    fn push(&mut self, next: Range) {
        let shown = |width: usize| width.max(next.first.max(1).ilog10() as usize + 1);
        match self.ranges.last_mut() {
            Some(range) if range.last + 1 == next.first && shown(range.width) == next.width => {
                range.last = next.first;
            }
            _ => self.ranges.push(next),
        }
    }

    fn write(&self, list: &mut Vec<String>) {
        let show = |&Range { first, last, width }: &Range| match last - first {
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

pub(super) fn compress<S: AsRef<str>>(
    hosts: impl IntoIterator<Item = S>,
) -> Result<HostList, ValueError> {
    let (mut list, mut group, mut len) = (Vec::new(), Group::default(), 0);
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
        let number = Range::parse(&host[stem.len()..]);
        let prefix = if number.is_some() { stem } else { host };
        if number.is_none() || group.ranges.is_empty() || group.prefix != prefix {
            group.write(&mut list);
            group = Group { prefix: prefix.to_owned(), ranges: Vec::new() };
        }
        if let Some(number) = number {
            group.push(number);
        }
    }
    group.write(&mut list);
    Ok(HostList { text: list.join(","), len })
}
