//! Aligned columns that fit the terminal and pass on no control character.

use console::{Term, measure_text_width, truncate_str};

use crate::failure::Failure;
use crate::print;

const GAP: usize = 2;
/// No column is squeezed below this. The first, which names the row, keeps room for a run's id.
const NARROWEST: usize = 8;
const NARROWEST_FIRST: usize = 16;

pub(crate) fn print<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Failure> {
    let terminal = Term::stdout();
    let room = terminal
        .size_checked()
        .filter(|_| terminal.is_term())
        .map(|(_, columns)| usize::from(columns));
    lay_out(header, rows, room).iter().try_for_each(print::line)
}

fn lay_out<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    room: Option<usize>,
) -> Vec<String> {
    let rows = [header.map(str::to_owned)].into_iter().chain(rows);
    let rows: Vec<[String; N]> = rows.map(|row| row.map(|cell| print::harmless(&cell))).collect();
    let mut widths: [usize; N] = std::array::from_fn(|i| {
        rows.iter().map(|row| measure_text_width(&row[i])).max().unwrap_or(0)
    });
    let room = room.unwrap_or(usize::MAX);
    while widths.iter().sum::<usize>() + GAP * (N - 1) > room {
        let floors = [NARROWEST_FIRST].into_iter().chain(std::iter::repeat(NARROWEST));
        let loose = widths.iter_mut().zip(floors).filter(|(width, floor)| **width > *floor);
        let Some(widest) = loose.map(|(width, _)| width).max() else {
            break;
        };
        *widest -= 1;
    }
    let fit = |text: &str, width| {
        if measure_text_width(text) > width {
            truncate_str(text, width, "…").into_owned()
        } else {
            text.to_owned()
        }
    };
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            let cell = fit(cell, width);
            let padding = (width + GAP).saturating_sub(measure_text_width(&cell));
            cell + &" ".repeat(padding)
        });
        fit(cells.collect::<String>().trim_end(), room)
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::lay_out;

    #[test]
    fn the_widest_column_gives_way_and_escapes_are_spelt_out() {
        let rows = [["a\x1b[2J".to_owned(), "x".repeat(100)], ["日本".to_owned(), String::new()]];
        let lines = lay_out(["NAME", "NOTE"], rows, Some(30));
        assert_eq!(lines, ["NAME        NOTE", "a\\u001b[2J  xxxxxxxxxxxxxxxxx…", "日本"]);
    }
}
