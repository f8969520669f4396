//! Aligned columns that fit the terminal and pass on no control character.

use console::{Term, measure_text_width, truncate_str};

use crate::failure::Failure;
use crate::print;

const GAP: usize = 2;
/// No column is squeezed below this, so ids, phases and reasons stay whole.
const MIN_WIDTH: usize = 20;
/// The last column that is shown may be cut down to this, and is otherwise left out.
const MIN_LAST_WIDTH: usize = 10;

/// Put the columns that matter most first: a narrow terminal shows only those.
pub(crate) fn print(
    header: impl IntoIterator<Item = &'static str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> Result<(), Failure> {
    lay_out(header, rows, terminal_width()).iter().try_for_each(print::line)
}

/// Returns the number of columns, if stdout is a terminal.
pub(crate) fn terminal_width() -> Option<usize> {
    let terminal = Term::stdout();
    terminal.size_checked().filter(|_| terminal.is_term()).map(|(_, columns)| usize::from(columns))
}

/// Returns the text of a cell whose value may be unknown.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn lay_out(
    header: impl IntoIterator<Item = &'static str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
    room: Option<usize>,
) -> Vec<String> {
    let header: Vec<_> = header.into_iter().map(str::to_owned).collect();
    let columns = 0..header.len();
    let rows =
        rows.into_iter().map(|row| row.into_iter().map(|cell| print::escape(&cell)).collect());
    let rows: Vec<Vec<String>> = [header].into_iter().chain(rows).collect();
    let natural =
        columns.map(|i| rows.iter().filter_map(|row| Some(measure_text_width(row.get(i)?))).max());
    let widths = column_widths(natural.map(Option::unwrap_or_default).collect(), room);
    let fit = |text: &str, width| {
        if measure_text_width(text) > width {
            truncate_str(text, width, "…").into_owned()
        } else {
            text.to_owned()
        }
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| {
            let cell = fit(cell, width);
            let padding = (width + GAP).saturating_sub(measure_text_width(&cell));
            cell + &" ".repeat(padding)
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Returns the widths of the columns that there is room for.
fn column_widths(mut widths: Vec<usize>, room: Option<usize>) -> Vec<usize> {
    let Some(room) = room else { return widths };
    let excess = |widths: &[usize]| {
        widths.iter().map(|width| width + GAP).sum::<usize>().saturating_sub(room + GAP)
    };
    let mut kept: Vec<usize> = widths.iter().map(|width| MIN_WIDTH.min(*width)).collect();
    while let (over @ 1.., [before @ .., last]) = (excess(&kept), &mut kept[..]) {
        if before.is_empty() || *last >= MIN_LAST_WIDTH + over {
            *last -= over;
            return kept;
        }
        kept.pop();
    }
    widths.truncate(kept.len());
    for _ in 0..excess(&widths) {
        widths.iter_mut().max().into_iter().for_each(|widest| *widest -= 1);
    }
    widths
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

    #[test]
    fn a_narrow_terminal_loses_whole_columns_and_no_digit() {
        let row = ["run_5d41402abc4b", "failed", "127", &"k".repeat(50)].map(str::to_owned);
        let shown = |room| lay_out(["RUN", "PHASE", "EXIT", "KEY"], [row.clone()], Some(room));
        assert_eq!(shown(60)[1], format!("run_5d41402abc4b  failed  127   {}…", "k".repeat(27)));
        assert_eq!(shown(40)[1], "run_5d41402abc4b  failed  127");
        assert_eq!(shown(29)[1], "run_5d41402abc4b  failed");
        for room in 1..100 {
            assert!(shown(room).iter().all(|line| line.chars().count() <= room), "{room}");
        }
    }
}
