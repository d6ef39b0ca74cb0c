//! Tests `nodescope top` in a real terminal of 80 columns.

use crate::harness::*;

/// A terminal that runs one command, in a tmux server of its own.
struct Terminal {
    /// The start of a shell command that addresses this terminal's server.
    tmux: String,
}

impl Terminal {
    /// Runs `command`, and then prints `ended` and its exit status.
    fn open(command: &str) -> Self {
        let terminal = Self { tmux: format!("tmux -u -S {}/socket", directory(&[])) };
        shell(&format!(
            "{} new-session -d -x 80 -y 24 '{command}; echo ended $?; sleep 1d'",
            terminal.tmux
        ));
        terminal
    }

    fn press(&self, keys: &str) {
        shell(&format!("{} send-keys {keys}", self.tmux));
    }

    /// Waits until the screen contains `present` and does not contain `absent`. Returns the screen,
    /// including its colour codes.
    #[track_caller]
    fn wait_for_screen(&self, present: &str, absent: &str) -> String {
        wait_for(present, || {
            let screen = shell(&format!("{} capture-pane -pe", self.tmux));
            if screen.contains(present) && !screen.contains(absent) { Some(screen) } else { None }
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = std::process::Command::new("sh")
            .args(["-c", &format!("{} kill-server", self.tmux)])
            .status();
    }
}

fn is_in_order(screen: &str, names: [&str; 3]) -> bool {
    names.map(|name| screen.find(name).expect(screen)).is_sorted()
}

/// Returns whether the screen has either of the escape codes for bright red.
fn has_red(screen: &str) -> bool {
    screen.contains("\x1b[91m") || screen.contains("\x1b[38;5;9m")
}

#[test]
fn it_ranks_sorts_filters_shows_details_and_keeps_running_without_its_agent() {
    let parent = Cgroup::new("t");
    let mut agent = Agent::start(&["--cgroup", &parent.path, "--parser-probes", "false"]);
    let calm = parent.child("calm").limited(64);
    let full = parent.child("full").limited(32);
    let dead = parent.child("dead").limited(8);
    let _actors =
        [calm.start("read /missing.yaml allocate 2 wait"), full.start("allocate 24 wait")];
    dead.die("allocate 16");
    agent.wait_for_event("oom.kill", &dead.path);
    agent.wait_for_metric("memory_unreclaimable_ratio", &full.path, |ratio| ratio > 0.7);
    let top = format!("{} top --agent {}", Agent::command().get_program().display(), agent.address);

    let piped = shell(&top);
    assert!(is_in_order(&piped, ["/dead", "/full", "/calm"]) && !piped.contains('\x1b'), "{piped}");
    assert!(is_in_order(&shell(&format!("{top} --sort limit")), ["/calm", "/full", "/dead"]));

    let terminal = Terminal::open(&top);
    let screen = terminal.wait_for_screen(&format!("nodescope explain {}", dead.path), "ended");
    assert!(is_in_order(&screen, ["/dead", "/full", "/calm"]), "{screen}");
    assert!(["KILLS", "32 MiB", "▆"].iter().all(|text| screen.contains(text)), "{screen}");
    assert!(has_red(&screen), "{screen:?}");

    terminal.press("Down");
    terminal.wait_for_screen(&format!("Cgroup {}", full.path), "explain");
    terminal.press("s Enter");
    assert!(is_in_order(
        &terminal.wait_for_screen("sort: workload", "Cgroup"),
        ["/calm", "/dead", "/full"]
    ));

    terminal.press("/ c a l Enter");
    terminal.wait_for_screen("1 shown", "/full");
    terminal.press("2 Enter");
    terminal.wait_for_screen("1 not found", "KILLS");
    terminal.press("Escape");
    terminal.wait_for_screen("/ filter   q quit", "filter: cal");
    terminal.press("3");
    terminal.wait_for_screen("killed at the 8 MiB limit", "LOADS");

    let plain = Terminal::open(&format!("NO_COLOR=1 {top}")).wait_for_screen("/dead", "ended");
    assert!(!has_red(&plain), "{plain:?}");

    agent.stop();
    terminal.wait_for_screen("These figures are old", "ended");
    terminal.press("q");
    terminal.wait_for_screen("ended 0", "WORKLOAD");
}
