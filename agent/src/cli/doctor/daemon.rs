//! The check on an agent that is already running.

use std::time::SystemTime;

use model::Printable;

use super::{
    Check,
    Verdict::{Fail, Ok as Good, Skip, Warn},
};
use crate::{cli::agent, daemon::MAX_SILENCE};

const NAME: &str = "agent";

pub async fn health(flags: &agent::Flags) -> Check {
    let status = match async { flags.agent()?.status().await }.await {
        Ok(status) => status,
        Err(error) => return Skip.on(NAME, format!("{error:#}")),
    };
    let silence = status.last_tick.and_then(|tick| SystemTime::from(tick).elapsed().ok());
    if let Some(silence) = silence.filter(|silence| status.ready && *silence > MAX_SILENCE) {
        return Fail
            .on(NAME, format!("its engine has been silent for {} s", silence.as_secs()))
            .fix("restart it, and report this with its log");
    }
    let mut stuck = Vec::new();
    for worker in &status.workers {
        let waits = |subject: &String| {
            format!("the {} worker waits for {}", worker.worker, Printable(subject))
        };
        stuck.extend(worker.stuck_on.iter().map(waits));
    }
    if stuck.is_empty() {
        return Good.on(NAME, "it is running, and no worker is stuck");
    }
    Warn.on(NAME, stuck.join(", ")).fix("check the disk, server or pipe behind that")
}
