//! Keeps work that fails again and again from filling the log.

/// Remembers whether the latest attempt failed.
#[derive(Default)]
pub struct Streak(bool);

impl Streak {
    /// Returns the error only if the attempt before this one did not fail too.
    pub fn new_error<'a, T, E>(&mut self, attempt: &'a Result<T, E>) -> Option<&'a E> {
        let was_failing = std::mem::replace(&mut self.0, attempt.is_err());
        attempt.as_ref().err().filter(|_| !was_failing)
    }
}

#[test]
fn only_the_first_of_a_series_of_errors_is_new() {
    let mut streak = Streak::default();
    let attempts = [Err(1), Err(2), Ok(()), Err(3)];
    let errors = attempts.map(|attempt| streak.new_error(&attempt).copied());
    assert_eq!(errors, [Some(1), None, None, Some(3)]);
}
