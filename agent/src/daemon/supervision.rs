//! Letting whoever runs the daemon replace it when it hangs.

use std::{
    io,
    io::Write,
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    thread,
    time::Duration,
};

use sd_notify::NotifyState;

use crate::sink::http::Subject;

/// Ends the process unless this is dropped in time. Start-up can hang anywhere, so it has a thread.
pub struct StartDeadline(#[expect(dead_code, reason = "held for its drop")] Sender<()>);

impl StartDeadline {
    pub fn begin(timeout: Duration) -> Self {
        let (held, dropped) = channel::<()>();
        thread::spawn(move || {
            if dropped.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                // Standard error may be what hangs.
                let message = thread::spawn(move || {
                    let timeout = humantime::format_duration(timeout);
                    writeln!(
                        io::stderr(),
                        "error: not ready after {timeout}; check the disks and pipes that nodescope writes to, or raise --start-timeout"
                    )
                });
                for _ in 0..100 {
                    if !message.is_finished() {
                        thread::sleep(Duration::from_millis(10));
                    }
                }
                std::process::exit(1);
            }
        });
        Self(held)
    }
}

/// An agent that has lost a thread would look healthy and be blind, so a restart is better.
pub fn exit_on_panic() {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(1)
    }));
}

/// Tells systemd that the agent is ready, and then feeds its watchdog while the engine ticks.
/// Outside systemd it does nothing.
pub async fn notify_systemd(health: impl Subject) {
    let notify = |state| {
        if let Err(error) = sd_notify::notify(false, &[state]) {
            tracing::debug!("cannot notify systemd: {error}");
        }
    };
    notify(NotifyState::Ready);
    let mut microseconds = 0;
    if !sd_notify::watchdog_enabled(false, &mut microseconds) {
        return;
    }
    loop {
        if health.is_healthy() {
            notify(NotifyState::Watchdog);
        }
        tokio::time::sleep(Duration::from_micros(microseconds) / 4).await;
    }
}
