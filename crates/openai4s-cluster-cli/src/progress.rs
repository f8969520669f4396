//! Shows on a terminal what a run is waiting for. Anywhere else stderr is left to the command.

use std::fmt;
use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{FormattedDuration, ProgressBar, ProgressState, ProgressStyle};
use openai4s_cluster::{Cancel, Event, Phase, Status, TaskCounts};

use crate::print;

/// Clones share one line of the terminal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress(Arc<Mutex<Option<ProgressBar>>>);

impl Progress {
    /// Shows an event of an attached run. Its output shares the terminal, so the spinner is
    /// removed when the ranks start.
    pub(crate) fn show_event(&self, event: &Event, interrupt: &Cancel) {
        match event {
            Event::Status(status) if matches!(status.phase, Phase::Submitting | Phase::Pending) => {
                self.show(status)
            }
            Event::Status(status)
                if status.phase == Phase::Releasing
                    && (status.stale || interrupt.is_cancelled()) =>
            {
                self.notify(&describe(status))
            }
            Event::Status(_) | Event::Started { .. } => self.clear(),
            Event::Disconnected { node, .. } => {
                self.notify(&format!("node {node} lost its connection; waiting for it to return"))
            }
            Event::Reconnected { node, .. } => self.notify(&format!("node {node} is back")),
            _ => {}
        }
    }

    pub(crate) fn show(&self, status: &Status) {
        if !io::stderr().is_terminal() {
            return;
        }
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let counts = status.tasks.filter(|_| status.phase == Phase::Active && !status.stale);
        if let Some(bar) = slot.take_if(|bar| bar.length() != counts.map(|it| it.total())) {
            bar.finish_and_clear();
        }
        let bar = slot.get_or_insert_with(|| new_bar(counts));
        // Where the line cannot be redrawn, a new one for each count would flood the terminal.
        if let Some(counts) = counts.filter(|_| !bar.is_hidden()) {
            bar.set_position(counts.ended());
            return bar.set_message(counts.to_string());
        }
        let text = print::escape(&describe(status));
        if bar.is_hidden() && bar.message() != text {
            print::note(format_args!("{text} (waited {} s)", bar.elapsed().as_secs()));
        }
        bar.set_message(text);
    }

    pub(crate) fn clear(&self) {
        // The lock is held until the line is gone, so that no output can land on it.
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        slot.take().inspect(|bar| bar.finish_and_clear());
    }

    /// Prints a line in place of the spinner, if stderr is a terminal.
    pub(crate) fn notify(&self, text: &str) {
        if io::stderr().is_terminal() {
            self.clear();
            print::note(text);
        }
    }
}

/// Returns a bar for a sweep's tasks, or else a spinner. indicatif hides it where it cannot redraw.
fn new_bar(counts: Option<TaskCounts>) -> ProgressBar {
    let (bar, template) = match counts {
        Some(counts) => {
            (ProgressBar::new(counts.total()), "{bar:20.cyan} {pos}/{len}, {time_left}: {wide_msg}")
        }
        None => (ProgressBar::new_spinner(), "{spinner:.cyan} {elapsed_precise} {wide_msg}"),
    };
    // Tasks that ended before we began to watch say nothing about the rate.
    let ended_before = counts.map_or(0, |counts| counts.ended());
    let time_left = move |state: &ProgressState, line: &mut dyn fmt::Write| {
        let seen = state.pos().saturating_sub(ended_before);
        let remaining = state.len().unwrap_or(0).saturating_sub(state.pos());
        let left = state.elapsed().as_secs_f64() * remaining as f64 / seen as f64;
        let _ = match Duration::try_from_secs_f64(left) {
            Ok(left) => write!(line, "{} left", FormattedDuration(left)),
            Err(_) => write!(line, "--:--:-- left"),
        };
    };
    let style = ProgressStyle::with_template(template);
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = bar.with_style(style.with_key("time_left", time_left)).with_position(ended_before);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

fn describe(status: &Status) -> String {
    let job = status.backend_id.as_ref().map(|job| format!(" as job {job}")).unwrap_or_default();
    let epoch =
        if status.epoch > 0 { format!(", attempt {}", status.epoch + 1) } else { String::new() };
    let why = status.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    format!("{} is {}{job}{epoch}{why}", status.run, status.phase)
}
