//! The getters of a row's points and lengths of time.

use std::time::Duration;

use super::Row;
use crate::read::kind::Kind;
use crate::value::{
    TimeSpan, Timestamp, ValueError, is_epoch, number, standard_time, without_zero_fraction,
};

#[allow(clippy::missing_errors_doc, reason = "they all fail alike, as the type's page says")]
impl Row<'_> {
    #[inline(always)]
    fn time(&self, kind: Kind) -> Result<Option<Timestamp>, ValueError> {
        let bytes = self.span(kind).and_then(|span| self.text.as_bytes().get(span.start..span.end));
        Ok(match bytes.and_then(standard_time) {
            Some(time) => Some(Timestamp::Local(time)),
            None => self.any_time(kind)?,
        })
    }

    fn any_time(self, kind: Kind) -> Result<Option<Timestamp>, ValueError> {
        let Some(text) = self.uncut(kind)? else { return Ok(None) };
        // A spreadsheet may have saved seconds since 1970 with a fraction.
        let text = Some(without_zero_fraction(text)).filter(|text| is_epoch(text)).unwrap_or(text);
        // JSON's times, which have no column of their own, are always seconds.
        let is_printed = self.columns.index(kind) < Some(self.columns.shown());
        let is_odd = is_printed && number::<u64>(text).is_some() && !is_epoch(text);
        match text.len() {
            _ if is_odd && self.is_cut(kind) => Err(ValueError::truncated(text)),
            // No date or clock is shorter than `%H%M`.
            4.. if is_odd => Ok(Some(Timestamp::Other(text.into()))),
            _ => text.parse().map(Some),
        }
    }

    #[inline(always)]
    fn counted(&self, kind: Kind, unit: u64) -> Option<TimeSpan> {
        Some(TimeSpan::Finite(Duration::from_secs(u64::from(self.digits(kind)?) * unit)))
    }

    /// When the job was submitted.
    #[inline]
    pub fn submit(&self) -> Result<Option<Timestamp>, ValueError> {
        self.time(Kind::Submit)
    }

    /// When the job started. For a pending job, squeue and scontrol give an estimate.
    #[inline]
    pub fn start(&self) -> Result<Option<Timestamp>, ValueError> {
        self.time(Kind::Start)
    }

    /// When the job ended. For an unfinished job, squeue and scontrol give an estimate.
    #[inline]
    pub fn end(&self) -> Result<Option<Timestamp>, ValueError> {
        self.time(Kind::End)
    }

    /// How long the job has run.
    #[inline]
    pub fn elapsed(&self) -> Result<Option<TimeSpan>, ValueError> {
        Ok(match self.counted(Kind::Elapsed, 1) {
            None => self.any_elapsed()?,
            span => span,
        })
    }

    fn any_elapsed(self) -> Result<Option<TimeSpan>, ValueError> {
        self.uncut(Kind::Elapsed)?.map(|text| TimeSpan::with_unit(text, 1)).transpose()
    }

    /// The job's time limit, or in a row of sinfo the partition's.
    #[inline]
    pub fn time_limit(&self) -> Result<Option<TimeSpan>, ValueError> {
        Ok(match self.counted(Kind::Limit, 60) {
            None => self.any_time_limit()?,
            span => span,
        })
    }

    fn any_time_limit(self) -> Result<Option<TimeSpan>, ValueError> {
        let read = |text: &str| {
            if self.is_full(Kind::Limit) {
                return TimeSpan::limit_from_prefix(text)
                    .ok_or_else(|| ValueError::truncated(text));
            }
            let completed = || {
                TimeSpan::limit_from_prefix(
                    text.strip_suffix('+')
                        .or(text.starts_with(char::is_alphabetic).then_some(text))?,
                )
            };
            TimeSpan::with_unit(text, 60).or_else(|error| completed().ok_or(error))
        };
        self.value(Kind::Limit).map(read).transpose()
    }
}
