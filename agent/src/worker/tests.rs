use std::sync::mpsc::{Receiver, Sender, channel};

use super::*;

const LONG: Duration = Duration::from_secs(3600);
const QUEUE: usize = 8;

/// Answers each job with its subject, once the test lets it.
#[derive(Clone)]
struct Echo {
    is_replaceable: bool,
}

struct Job {
    subject: String,
    /// Told when the job has begun. The job then waits for the other end to be dropped.
    hang: Option<(Sender<()>, Receiver<()>)>,
}

impl Work for Echo {
    type Job = Job;
    type Answer = String;

    const SPEC: Spec = Spec {
        name: "echo",
        queue: QUEUE,
        timeout: LONG,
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
        self.is_replaceable.then(|| self.clone())
    }
}

struct Bench {
    workers: Workers,
    worker: Worker<Echo>,
}

impl Bench {
    fn new(is_replaceable: bool) -> Self {
        let workers = Workers::default();
        Self { worker: workers.start(Echo { is_replaceable }), workers }
    }

    fn ask(&self, holder: u64, subject: &str) {
        self.worker.submit(Holder(holder), Job { subject: subject.into(), hang: None });
    }

    /// The job hangs until the result is dropped.
    fn hang(&self, holder: u64, subject: &str) -> Sender<()> {
        let (begun, has_begun) = channel();
        let (hold, release) = channel();
        let job = Job { subject: subject.into(), hang: Some((begun, release)) };
        self.worker.submit(Holder(holder), job);
        has_begun.recv().unwrap();
        hold
    }

    fn pass_the_deadline(&self) {
        self.workers.check(Instant::now() + LONG);
    }

    fn answers(&self) -> Vec<String> {
        assert!(self.worker.wait_until_idle(Duration::from_secs(60)));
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
    let bench = Bench::new(true);
    let hold = bench.hang(1, "/hung");
    bench.ask(1, "/fine");
    bench.ask(2, "/hung");
    bench.pass_the_deadline();
    assert_eq!(bench.answers(), ["/fine"]);
    assert_eq!(bench.stuck_on(), ["/hung"]);
    assert_eq!(bench.lost(Loss::VolumeTimedOut), 2);

    drop(hold);
    while !bench.stuck_on().is_empty() {
        std::thread::yield_now();
    }
    bench.ask(2, "/hung");
    assert_eq!(bench.answers(), ["/hung"]);
}

#[test]
fn a_workload_whose_files_all_hang_takes_few_threads() {
    let bench = Bench::new(true);
    let mut holds = Vec::new();
    for number in 0..4 {
        holds.push(bench.hang(1, &number.to_string()));
        bench.pass_the_deadline();
    }
    bench.ask(1, "one more");
    bench.ask(2, "another's");
    assert_eq!(bench.answers(), ["another's"]);
    assert_eq!(bench.lost(Loss::VolumeTimedOut), 5);
}

#[test]
fn a_full_queue_costs_only_the_workload_that_filled_it() {
    let bench = Bench::new(true);
    let hold = bench.hang(1, "first");
    (0..100).for_each(|_| bench.ask(1, "flood"));
    bench.ask(2, "quiet");
    drop(hold);
    assert_eq!(bench.answers()[..3], ["first", "quiet", "flood"]);
    assert_eq!(bench.lost(Loss::VolumesQueueFull), 101 - QUEUE as u64);
}

#[test]
fn an_output_that_hangs_is_reported_and_keeps_its_order() {
    let bench = Bench::new(false);
    let hold = bench.hang(2, "a");
    bench.ask(2, "b");
    bench.ask(1, "c");
    bench.pass_the_deadline();
    assert_eq!(bench.stuck_on(), ["a"]);
    drop(hold);
    assert_eq!(bench.answers(), ["a", "b", "c"]);
    assert_eq!((bench.stuck_on().len(), bench.lost(Loss::VolumeTimedOut)), (0, 0));
}

#[test]
fn uncollected_answers_pause_a_worker_and_none_is_lost() {
    let bench = Bench::new(true);
    for _ in 0..1025 {
        bench.worker.submit_blocking(Holder(1), Job { subject: "a".into(), hang: None });
    }
    let is_paused =
        || lock(&bench.worker.0.state).step.as_ref().is_some_and(|step| step.began.is_none());
    while !is_paused() {
        std::thread::yield_now();
    }
    bench.pass_the_deadline();
    assert_eq!((bench.stuck_on().len(), bench.worker.answers().len()), (0, 1024));
    assert_eq!(bench.answers().len(), 1);
}
