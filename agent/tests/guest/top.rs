//! `nodescope top`, in a real terminal of 80 columns.

use crate::harness::*;

struct Terminal(String);

impl Terminal {
    fn open(command: &str) -> Self {
        let this = Self(format!("tmux -u -S {}/socket", directory(&[])));
        shell(&format!(
            "{} new-session -d -x 80 -y 24 '{command}; echo ended $?; sleep 1d'",
            this.0
        ));
        this
    }

    fn press(&self, keys: &str) {
        shell(&format!("{} send-keys {keys}", self.0));
    }

    /// The screen, with its colours' codes, once it has this text and lacks that.
    #[track_caller]
    fn shows(&self, text: &str, but_not: &str) -> String {
        let screen = || shell(&format!("{} capture-pane -pe", self.0));
        wait_for(text, || {
            Some(screen()).filter(|screen| screen.contains(text) && !screen.contains(but_not))
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = std::process::Command::new("sh")
            .args(["-c", &format!("{} kill-server", self.0)])
            .status();
    }
}

#[test]
fn it_ranks_sorts_filters_and_details_and_outlives_its_agent() {
    const COLOURS: [&str; 2] = ["\x1b[91m", "\x1b[38;5;9m"];
    let parent = Cgroup::new("t");
    let mut agent = Agent::start(&["--cgroup", &parent.path, "--parser-probes", "false"]);
    let (calm, full, dead) = (
        parent.child("calm").limited(64),
        parent.child("full").limited(32),
        parent.child("dead").limited(8),
    );
    let _actors =
        [calm.start("read /missing.yaml allocate 2 wait"), full.start("allocate 24 wait")];
    dead.die("allocate 16");
    agent.wait_for_event("oom.kill", &dead.path);
    agent.wait_for_metric("memory_unreclaimable_ratio", &full.path, |ratio| ratio > 0.7);
    let top = format!("{} top --agent {}", Agent::command().get_program().display(), agent.address);
    let is_in_order = |screen: &str, names: [&str; 3]| {
        names.map(|name| screen.find(name).expect(screen)).is_sorted()
    };

    let piped = shell(&top);
    assert!(is_in_order(&piped, ["/dead", "/full", "/calm"]) && !piped.contains('\x1b'), "{piped}");
    assert!(is_in_order(&shell(&format!("{top} --sort limit")), ["/calm", "/full", "/dead"]));

    let terminal = Terminal::open(&top);
    let screen = terminal.shows(&format!("nodescope explain {}", dead.path), "ended");
    assert!(is_in_order(&screen, ["/dead", "/full", "/calm"]), "{screen}");
    assert!(["KILLS", "32 MiB", "▆"].iter().all(|text| screen.contains(text)), "{screen}");
    assert!(COLOURS.iter().any(|code| screen.contains(code)), "{screen:?}");
    terminal.press("Down");
    terminal.shows(&format!("Cgroup {}", full.path), "explain");
    terminal.press("s Enter");
    assert!(is_in_order(&terminal.shows("sort: workload", "Cgroup"), ["/calm", "/dead", "/full"]));
    terminal.press("/ c a l Enter");
    terminal.shows("1 shown", "/full");
    terminal.press("2 Enter");
    terminal.shows("1 not found", "KILLS");
    terminal.press("Escape");
    terminal.shows("/ filter   q quit", "filter: cal");
    terminal.press("3");
    terminal.shows("killed at the 8 MiB limit", "LOADS");

    let plain = Terminal::open(&format!("NO_COLOR=1 {top}")).shows("/dead", "ended");
    assert!(!COLOURS.iter().any(|code| plain.contains(code)), "{plain:?}");

    agent.stop();
    terminal.shows("These figures are old", "ended");
    terminal.press("q");
    terminal.shows("ended 0", "WORKLOAD");
}
