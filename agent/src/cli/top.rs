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

use super::{Usage, agent, flags::SettingsFile};
use crate::net::agent::Agent;

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(
    after_help = "Keys: 1 2 3 or Tab for the view, arrows to choose, Enter for details, s to sort, / to filter,
q to quit. When its output is no terminal, it prints one table. Examples:
  nodescope top
  nodescope top --agent node7:9464 --view config --filter shop/
  nodescope top --sort kills | head"
)]
pub struct Args {
    #[command(flatten)]
    agent: agent::Flags,
    /// The view to start in
    #[arg(long, default_value = "memory")]
    view: View,
    /// Sort by the column with this heading, and not by risk
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Show only the rows that have this text
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    #[command(flatten)]
    pub file: SettingsFile,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let agent = args.agent.agent()?;
    let sort = args.sort.map(|heading| args.view.column(&heading)).transpose().map_err(Usage)?;
    let mut screen =
        Screen::new(agent.address.clone(), agent.status().await?, args.view, sort, args.filter);
    if !super::stdout_is_terminal() || env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
        io::stdout().write_all(screen.plain().as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    screen.has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut terminal = ratatui::try_init()
        .context("cannot take over the terminal; pipe the output for a plain table")?;
    let shown = show(&mut terminal, screen, agent).await;
    let _ = (terminal.show_cursor(), ratatui::try_restore());
    shown.map(|()| ExitCode::SUCCESS)
}

enum Input {
    Terminal(io::Result<Event>),
    Agent(Result<Status>),
}

async fn show(terminal: &mut DefaultTerminal, mut screen: Screen, agent: Agent) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (tell, mut inputs) = mpsc::channel(16);
    let keys = tell.clone();
    thread::spawn(move || while keys.blocking_send(Input::Terminal(event::read())).is_ok() {});
    tokio::spawn(async move {
        while !tell.is_closed() {
            sleep(REFRESH).await;
            let _ = tell.send(Input::Agent(agent.status().await)).await;
        }
    });
    while !screen.is_closed {
        terminal.draw(|frame| screen.draw(frame))?;
        tokio::select! {
            Some(inputs) = inputs.recv() => match inputs {
                Input::Terminal(event) => event?.as_key_press_event().into_iter().for_each(|key| screen.press(key)),
                Input::Agent(status) => screen.update(status.map_err(|error| error.to_string())),
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    Ok(())
}
