//! `nodescope top`: a live view of a running agent.

use std::{env, io, io::Write, process::ExitCode, thread, time::Duration};

use anyhow::{Context, Result};
use model::Status;
use ratatui::{
    DefaultTerminal,
    crossterm::{event, event::Event},
};
use report::top::{Screen, View};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::sleep,
};

use super::{UsageError, agent, flags::SettingsFile};
use crate::net::agent::Agent;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "If the output is not a terminal, this prints one table and exits.

Keys:
  1, 2, 3, Tab   change the view
  Up, Down       select a row
  Enter          show or hide the details of the row
  s              sort by the next column
  /              filter the rows
  q              quit

Examples:
  nodescope top
  nodescope top --agent node7:9464 --view config --filter shop/
  nodescope top --sort kills | head")]
pub struct Args {
    #[command(flatten)]
    agent: agent::Flags,
    /// View to show first.
    #[arg(long, default_value = "memory")]
    view: View,
    /// Sort by the column with this heading, instead of by risk.
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Show only rows that contain this text.
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    #[command(flatten)]
    pub file: SettingsFile,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let agent = args.agent.agent()?;
    let sort = match &args.sort {
        Some(heading) => Some(args.view.column(heading).map_err(UsageError)?),
        None => None,
    };
    let status = agent.status().await?;
    let mut screen = Screen::new(agent.address.clone(), status, args.view, sort, args.filter);

    let is_dumb_terminal = env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    if !super::stdout_is_terminal() || is_dumb_terminal {
        io::stdout().write_all(screen.plain().as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }

    screen.has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut terminal = ratatui::try_init()
        .context("cannot set up the terminal; pipe the output to get a plain table")?;
    let result = show(&mut terminal, screen, agent).await;
    let _ = terminal.show_cursor();
    let _ = ratatui::try_restore();
    result.map(|()| ExitCode::SUCCESS)
}

/// Something that changes the screen.
enum Input {
    Terminal(io::Result<Event>),
    Agent(Result<Status>),
}

/// Redraws the screen after each input, until the user quits or a signal arrives.
async fn show(terminal: &mut DefaultTerminal, mut screen: Screen, agent: Agent) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut inputs = start_inputs(agent);

    while !screen.is_closed {
        terminal.draw(|frame| screen.draw(frame))?;
        let input = tokio::select! {
            Some(input) = inputs.recv() => input,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        match input {
            Input::Terminal(event) => {
                if let Some(key) = event?.as_key_press_event() {
                    screen.press(key);
                }
            }
            Input::Agent(status) => screen.update(status.map_err(|error| error.to_string())),
        }
    }
    Ok(())
}

/// Reads the terminal and polls the agent, until the returned receiver is dropped.
fn start_inputs(agent: Agent) -> mpsc::Receiver<Input> {
    let (sender, receiver) = mpsc::channel(16);

    let terminal_sender = sender.clone();
    thread::spawn(move || {
        loop {
            let input = Input::Terminal(event::read());
            if terminal_sender.blocking_send(input).is_err() {
                break;
            }
        }
    });

    tokio::spawn(async move {
        while !sender.is_closed() {
            sleep(REFRESH_INTERVAL).await;
            let _ = sender.send(Input::Agent(agent.status().await)).await;
        }
    });
    receiver
}
