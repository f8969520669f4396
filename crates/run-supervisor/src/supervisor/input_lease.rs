//! Ties an input to the one call that uses it.

use gang_run::Input;

use crate::error::Error;

/// Closes the input when it is dropped, so that no writer is left blocked after the call.
pub(super) struct InputLease<'a>(Option<&'a Input>);

impl<'a> InputLease<'a> {
    pub(super) fn take(input: Option<&'a Input>) -> Result<Self, Error> {
        if input.is_some_and(Input::is_closed) {
            return Err(Error::invalid("the input has been used or closed; create a new one"));
        }
        Ok(Self(input))
    }
}

impl Drop for InputLease<'_> {
    fn drop(&mut self) {
        self.0.inspect(|input| input.close());
    }
}
