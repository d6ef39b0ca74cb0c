//! A type-erased [`Task`], for code that runs on another module's worker and cannot name its type.

use model::{Fact, Holder, Loss};

use super::{Task, Work};

/// The task of any worker whose answers are facts. See [`Task`] for what each method does.
pub trait FactTask {
    #[must_use]
    fn begin(&self, subject: &str) -> bool;
    fn charge(&self, holder: Holder);
    fn progress(&self) -> bool;
    fn answer(&self, fact: Fact);
    fn lose(&self, loss: Loss, count: u64);
}

impl<W: Work<Answer = Fact>> FactTask for Task<W> {
    fn begin(&self, subject: &str) -> bool {
        Task::begin(self, subject)
    }

    fn charge(&self, holder: Holder) {
        Task::charge(self, holder);
    }

    fn progress(&self) -> bool {
        Task::progress(self)
    }

    fn answer(&self, fact: Fact) {
        Task::answer(self, fact);
    }

    fn lose(&self, loss: Loss, count: u64) {
        Task::lose(self, loss, count);
    }
}
