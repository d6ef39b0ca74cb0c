//! `nodescope top`: a live view of a running agent.

use std::{
    env,
    io::{self, Write},
    net::Ipv4Addr,
    path::PathBuf,
    process::ExitCode,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::sleep,
};

use super::{
    Usage,
    flags::{SettingsFile, key_pair},
};
use crate::{
    model::Status,
    net::{tls, token},
    sink::top::{Screen, View},
    source::agent::Agent,
};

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
    /// Where the agent listens; start with https:// if it serves TLS
    #[arg(
        long = "agent",
        alias = "listen",
        value_name = "ADDR",
        env = "NODESCOPE_LISTEN",
        default_value = "127.0.0.1:9464"
    )]
    listen: String,
    /// The view to start in
    #[arg(long, default_value = "memory")]
    view: View,
    /// Sort by the column with this heading, and not by risk
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Show only the rows that have this text
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    /// Show the agent the bearer token in this file
    #[arg(long, value_name = "FILE", env = "NODESCOPE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust these PEM certificates and not the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Show the agent this PEM certificate
    #[arg(long, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    client_key: Option<PathBuf>,
    #[command(flatten)]
    pub file: SettingsFile,
}

impl Args {
    fn agent(&self) -> Result<Agent> {
        let (scheme, rest) = self.listen.split_once("://").unwrap_or(("http", &self.listen));
        let given = rest.split('/').next().unwrap_or(rest);
        let has_port = given.rsplit(':').next().is_some_and(|port| port.parse::<u16>().is_ok());
        let address = match super::listen::address(given) {
            _ if !has_port => format!("{given}:9464"),
            Ok(own) if own.ip().is_unspecified() || !given.contains(':') => {
                format!("{}:{}", Ipv4Addr::LOCALHOST, own.port())
            }
            _ => given.into(),
        };
        let own = key_pair(self.client_cert.clone(), self.client_key.clone(), "--client")?;
        let tls = (scheme == "https" || self.ca.is_some()).then(|| {
            let authorities = self.ca.clone().or_else(tls::system_authorities);
            tls::client(
                &authorities.context("this system trusts no certificates; give --ca")?,
                own.as_ref(),
            )
        });
        Ok(Agent {
            address,
            tls: tls.transpose()?.map(Into::into),
            token: self.token_file.as_deref().map(token::read).transpose()?,
        })
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let agent = args.agent().map_err(|error| Usage(format!("{error:#}")))?;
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

enum News {
    Terminal(io::Result<Event>),
    Agent(Result<Status>),
}

async fn show(terminal: &mut DefaultTerminal, mut screen: Screen, agent: Agent) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (tell, mut news) = mpsc::channel(16);
    let keys = tell.clone();
    thread::spawn(move || while keys.blocking_send(News::Terminal(event::read())).is_ok() {});
    tokio::spawn(async move {
        while !tell.is_closed() {
            sleep(REFRESH).await;
            let _ = tell.send(News::Agent(agent.status().await)).await;
        }
    });
    while !screen.is_closed {
        terminal.draw(|frame| screen.draw(frame))?;
        tokio::select! {
            Some(news) = news.recv() => match news {
                News::Terminal(event) => event?.as_key_press_event().into_iter().for_each(|key| screen.press(key)),
                News::Agent(status) => screen.update(status.map_err(|error| error.to_string())),
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    Ok(())
}
