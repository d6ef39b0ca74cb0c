//! Tests how workers handle hung jobs, full queues and uncollected answers.

use std::sync::mpsc::{Receiver, Sender, channel};

use super::*;

const TIMEOUT: Duration = Duration::from_hours(1);
const QUEUE_LEN: usize = 8;

/// Answers each job with its subject, once the test lets it.
#[derive(Clone)]
struct Echo {
    is_replaceable: bool,
}

struct Job {
    subject: String,
    /// The job signals on the sender when it has begun. It then blocks until the receiver's other
    /// end is dropped.
    hang: Option<(Sender<()>, Receiver<()>)>,
}

impl Work for Echo {
    type Job = Job;
    type Answer = String;

    const SPEC: Spec = Spec {
        name: "echo",
        queue: QUEUE_LEN,
        timeout: TIMEOUT,
        queue_full: Loss::VolumesQueueFull,
        timed_out: Some(Loss::VolumeTimedOut),
    };

    fn run(&mut self, job: Job, task: &Task<Self>) {
        if task.begin(&job.subject) {
            if let Some((begun, release)) = job.hang {
                begun.send(()).unwrap();
                let _ = release.recv();
            }
            task.answer(job.subject);
        }
    }

    fn successor(&self) -> Option<Self> {
        if self.is_replaceable { Some(self.clone()) } else { None }
    }
}

struct Fixture {
    workers: Workers,
    worker: Worker<Echo>,
}

impl Fixture {
    fn new(is_replaceable: bool) -> Self {
        let workers = Workers::default();
        Self { worker: workers.start(Echo { is_replaceable }), workers }
    }

    fn submit(&self, holder: u64, subject: &str) {
        self.worker.submit(Holder(holder), Job { subject: subject.into(), hang: None });
    }

    /// Submits a job that hangs until the returned sender is dropped.
    fn hang(&self, holder: u64, subject: &str) -> Sender<()> {
        let (begun, has_begun) = channel();
        let (hold, release) = channel();
        let job = Job { subject: subject.into(), hang: Some((begun, release)) };
        self.worker.submit(Holder(holder), job);
        has_begun.recv().unwrap();
        hold
    }

    fn pass_the_deadline(&self) {
        self.workers.check(Instant::now() + TIMEOUT);
    }

    fn answers(&self) -> Vec<String> {
        assert!(self.worker.wait_until_idle(Duration::from_mins(1)));
        self.worker.answers()
    }

    fn stuck_on(&self) -> Vec<String> {
        self.workers.statuses().remove(0).stuck_on
    }

    fn lost(&self, loss: Loss) -> u64 {
        self.workers.losses.get(loss)
    }
}

#[test]
fn a_hung_job_costs_its_own_answer_and_is_reported_until_it_returns() {
    let fixture = Fixture::new(true);
    let hold = fixture.hang(1, "/hung");
    fixture.submit(1, "/fine");
    fixture.submit(2, "/hung");
    fixture.pass_the_deadline();
    assert_eq!(fixture.answers(), ["/fine"]);
    assert_eq!(fixture.stuck_on(), ["/hung"]);
    assert_eq!(fixture.lost(Loss::VolumeTimedOut), 2);

    drop(hold);
    while !fixture.stuck_on().is_empty() {
        std::thread::yield_now();
    }
    fixture.submit(2, "/hung");
    assert_eq!(fixture.answers(), ["/hung"]);
}

#[test]
fn a_workload_whose_files_all_hang_takes_few_threads() {
    let fixture = Fixture::new(true);
    let mut holds = Vec::new();
    for number in 0..4 {
        holds.push(fixture.hang(1, &number.to_string()));
        fixture.pass_the_deadline();
    }
    fixture.submit(1, "one more");
    fixture.submit(2, "another's");
    assert_eq!(fixture.answers(), ["another's"]);
    assert_eq!(fixture.lost(Loss::VolumeTimedOut), 5);
}

#[test]
fn a_full_queue_costs_only_the_workload_that_filled_it() {
    let fixture = Fixture::new(true);
    let hold = fixture.hang(1, "first");
    for _ in 0..100 {
        fixture.submit(1, "flood");
    }
    fixture.submit(2, "quiet");
    drop(hold);
    assert_eq!(fixture.answers()[..3], ["first", "quiet", "flood"]);
    assert_eq!(fixture.lost(Loss::VolumesQueueFull), 101 - QUEUE_LEN as u64);
}

#[test]
fn an_output_that_hangs_is_reported_and_keeps_its_order() {
    let fixture = Fixture::new(false);
    let hold = fixture.hang(2, "a");
    fixture.submit(2, "b");
    fixture.submit(1, "c");
    fixture.pass_the_deadline();
    assert_eq!(fixture.stuck_on(), ["a"]);
    drop(hold);
    assert_eq!(fixture.answers(), ["a", "b", "c"]);
    assert_eq!((fixture.stuck_on().len(), fixture.lost(Loss::VolumeTimedOut)), (0, 0));
}

#[test]
fn uncollected_answers_pause_a_worker_and_none_is_lost() {
    let fixture = Fixture::new(true);
    for _ in 0..1025 {
        fixture.worker.submit_blocking(Holder(1), Job { subject: "a".into(), hang: None });
    }
    let is_paused =
        || lock(&fixture.worker.0.state).step.as_ref().is_some_and(|step| step.began.is_none());
    while !is_paused() {
        std::thread::yield_now();
    }
    fixture.pass_the_deadline();
    assert_eq!((fixture.stuck_on().len(), fixture.worker.answers().len()), (0, 1024));
    assert_eq!(fixture.answers().len(), 1);
}
