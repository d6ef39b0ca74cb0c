//! The thread that reads the settings file again, when it changes or on SIGHUP.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender, channel, sync_channel},
    },
    thread,
    time::Duration,
};

use anyhow::Result;

use super::{
    Command,
    settings::{self, Problem, Settings},
};
use crate::{
    model::{Loss, Losses},
    source::kernel::Filter,
};

/// Reading it is the one way that holds for editors, kubelet's swaps and network file systems.
const LOOK_EVERY: Duration = Duration::from_secs(2);

const RELOADED: [&str; 2] = ["include", "exclude"];

pub struct Reloader(Receiver<Filter>);

impl Reloader {
    /// `running` is what the agent started with. A message to the sender makes it read at once.
    pub fn start(path: PathBuf, running: Settings, losses: Arc<Losses>) -> (Self, SyncSender<()>) {
        let ((nudge, nudges), (tell, filters)) = (sync_channel(1), channel());
        thread::spawn(move || {
            let (mut seen, mut tried, mut latest) = (None, None, Some(running.clone()));
            loop {
                let is_asked = match nudges.recv_timeout(LOOK_EVERY) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    other => other.is_ok(),
                };
                let text = settings::read(&path);
                // A file in mid-write can be valid and wrong, so a change must stand for two looks.
                let has_settled = seen.replace(text.clone()).as_ref() == Some(&text);
                if !(is_asked || (has_settled && tried != seen)) {
                    continue;
                }
                tried.clone_from(&seen);
                let before = latest.take();
                match load(&path, text) {
                    Ok((new, filter)) => {
                        if is_asked || before.as_ref() != Some(&new) {
                            warn_of_the_rest(&running, &new);
                            let _ = tell.send(filter);
                        }
                        latest = Some(new);
                    }
                    Err(error) => {
                        tracing::warn!("keeping the old filters: {error:#}");
                        losses.add(Loss::SettingsRefused, 1);
                    }
                }
            }
        });
        (Self(filters), nudge)
    }

    pub fn filters(&self) -> impl Iterator<Item = Filter> {
        self.0.try_iter()
    }
}

fn load(path: &Path, text: Result<String, Problem>) -> Result<(Settings, Filter)> {
    let settings =
        text.and_then(|text| Settings::parse(&text)).map_err(|problem| problem.in_file(path))?;
    let Command::Run(args) = settings.cli()?.command else {
        unreachable!("only the daemon reloads")
    };
    Ok((settings, args.probing.filter()?))
}

fn warn_of_the_rest(running: &Settings, new: &Settings) {
    let keys: Vec<_> = running.changes(new).filter(|key| !RELOADED.contains(key)).collect();
    if !keys.is_empty() {
        tracing::warn!("restart nodescope to apply the change to {}", keys.join(", "));
    }
}
