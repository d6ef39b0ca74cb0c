//! Checks an agent that is already running.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use model::{Printable, Status};

use super::Check;
use crate::{cli::agent, daemon::TICK_TIMEOUT};

pub async fn health(flags: &agent::Flags) -> Check {
    const NAME: &str = "agent";
    let status = match fetch_status(flags).await {
        Ok(status) => status,
        Err(error) => return Check::skip(NAME, format!("{error:#}")),
    };

    if status.ready
        && let Some(elapsed) = time_since_last_tick(&status)
        && elapsed > TICK_TIMEOUT
    {
        return Check::fail(
            NAME,
            format!("the agent's engine has not responded for {} s", elapsed.as_secs()),
            "restart the agent, and report this as a bug with the agent's log",
        );
    }

    let mut stuck = Vec::new();
    for worker in &status.workers {
        for subject in &worker.stuck_on {
            stuck.push(format!("the {} worker waits for {}", worker.worker, Printable(subject)));
        }
    }
    if stuck.is_empty() {
        return Check::ok(NAME, "the agent is running, and no worker is stuck");
    }
    Check::warn(NAME, stuck.join(", "), "check the disk, server or pipe that the worker waits for")
}

async fn fetch_status(flags: &agent::Flags) -> Result<Status> {
    flags.agent()?.status().await
}

fn time_since_last_tick(status: &Status) -> Option<Duration> {
    SystemTime::from(status.last_tick?).elapsed().ok()
}
