//! Fills a state directory for `cargo xtask bench commands`.
//!
//! The arguments are the directory, the size of the journal in MiB, and the number of summaries. The
//! events are of every type, and are spread over 250 pods.

use std::{
    env,
    error::Error,
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use nodescope_model::{
    chain::Link,
    event::examples,
    format::{Format, journal_file_name},
    summary,
};

const PODS: usize = 250;
const FILE_MIB: usize = 2;
const SUMMARIES: &str = include_str!("../../tests/formats/summaries-v1.jsonl");

fn main() -> Result<(), Box<dyn Error>> {
    let [_, directory, mib, summaries] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: fill_state DIRECTORY MIB SUMMARIES".into());
    };
    let directory = Path::new(directory);
    write_journal(directory, mib.parse()?)?;

    let sample = SUMMARIES.lines().nth(1).ok_or("the sample has no summary")?;
    let renamed = |number| sample.replace(r#""api""#, &format!(r#""api-{number}""#)) + "\n";
    let lines: String = (0..summaries.parse::<usize>()?).map(renamed).collect();
    let text = format!("{}\n{lines}", Format::SUMMARIES.header());
    Ok(fs::write(directory.join(summary::FILE_NAME), text)?)
}

fn write_journal(directory: &Path, mib: usize) -> Result<(), Box<dyn Error>> {
    let mut kinds = examples();
    kinds.retain(|event| event.body.event_type().is_journaled());
    let mut events = (0..).map(|number| {
        let mut event = kinds[number % kinds.len()].clone();
        let pod = format!("web-{}", number / kinds.len() % PODS);
        event.cgroup = Some(format!("/kubepods/{pod}"));
        event.names.iter_mut().for_each(|names| names.pod.clone_from(&pod));
        event.time = (SystemTime::UNIX_EPOCH + Duration::from_secs(10 * number as u64)).into();
        event
    });

    let mut link = Link::default();
    for number in 1..=mib / FILE_MIB {
        let mut text = Format::JOURNAL.header() + "\n";
        while text.len() < FILE_MIB << 20 {
            text += &link.append(&serde_json::to_string(&events.next())?);
            text.push('\n');
        }
        fs::write(directory.join(journal_file_name(number as u64)), text)?;
    }
    Ok(())
}
