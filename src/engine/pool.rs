//! `--jobs`: several jobs take tasks from one queue, within the memory that is free.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};

use super::job::{Done, JobContext, Work};
use crate::base::memory;
use crate::protocol::CallError;

/// A case's tensors, the kernel's copies of its results, and scratch memory.
const COPIES: usize = 3;

/// The threads that each of `jobs` workers may use, so that they do not fight over cores.
pub fn threads_per_job(jobs: usize) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    (cores / jobs).max(1)
}

/// A task's place in its batch, and what came of it. The error is a panic of the job's thread.
type Reply = (usize, thread::Result<Done>);

struct Request {
    index: usize,
    work: Arc<Work>,
    reply_to: Sender<Reply>,
}

/// A single job runs on the caller's thread. Several have a thread each, for as long as the pool
/// lasts, because a worker is killed when the thread that started it ends.
pub struct Pool {
    first: Arc<Mutex<JobContext>>,
    /// `None` if there is a single job.
    queue: Option<Sender<Request>>,
    threads: Vec<JoinHandle<()>>,
    halt: Arc<OnceLock<CallError>>,
    /// The bytes of the largest task that may run beside others.
    shared_limit: usize,
}

/// A batch that is being worked on.
pub struct Progress<'a> {
    pool: &'a Pool,
    batch: &'a [Arc<Work>],
    replies: Receiver<Reply>,
    /// The tasks that were done before they were waited for.
    early: HashMap<usize, Done>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    pub fn new(jobs: Vec<JobContext>) -> Self {
        let jobs: Vec<_> = jobs
            .into_iter()
            .map(|job| Arc::new(Mutex::new(job)))
            .collect();
        let free = memory::available().map_or(usize::MAX, |bytes| bytes as usize);
        let mut pool = Self {
            first: Arc::clone(&jobs[0]),
            queue: None,
            threads: Vec::new(),
            halt: Arc::default(),
            shared_limit: free / 2 / jobs.len() / COPIES,
        };
        if jobs.len() > 1 {
            let (queue, requests) = mpsc::channel();
            let requests = Arc::new(Mutex::new(requests));
            pool.queue = Some(queue);
            for job in jobs {
                let requests = Arc::clone(&requests);
                let halt = Arc::clone(&pool.halt);
                pool.threads
                    .push(thread::spawn(move || serve(&job, &requests, &halt)));
            }
        }
        pool
    }

    pub fn len(&self) -> usize {
        self.threads.len().max(1)
    }

    pub fn first(&self) -> MutexGuard<'_, JobContext> {
        lock(&self.first)
    }

    /// Queues the tasks that may run beside others. The rest run when they are waited for.
    pub fn start<'a>(&'a self, batch: &'a [Arc<Work>]) -> Progress<'a> {
        let (reply_to, replies) = mpsc::channel();
        match &self.queue {
            Some(queue) if batch.len() > 1 => {
                for (index, work) in batch.iter().enumerate() {
                    if work.task.bytes() <= self.shared_limit {
                        let request = Request {
                            index,
                            work: Arc::clone(work),
                            reply_to: reply_to.clone(),
                        };
                        queue
                            .send(request)
                            .expect("the jobs last as long as their queue");
                    }
                }
            }
            _ => {
                let cases: Vec<_> = batch
                    .iter()
                    .filter_map(|work| work.task.read_ahead())
                    .collect();
                if !cases.is_empty() {
                    self.first().checker.goldens.announce(cases);
                }
            }
        }
        Progress {
            pool: self,
            batch,
            replies,
            early: HashMap::new(),
        }
    }
}

fn serve(job: &Mutex<JobContext>, requests: &Mutex<Receiver<Request>>, halt: &OnceLock<CallError>) {
    loop {
        let Ok(request) = lock(requests).recv() else {
            return;
        };
        let done = panic::catch_unwind(AssertUnwindSafe(|| lock(job).run(&request.work, halt)));
        // Nobody is listening if the caller has given up on the batch.
        let _ = request.reply_to.send((request.index, done));
    }
}

impl Progress<'_> {
    /// A task that was not queued runs here, once every queued one is done. It gets the first job,
    /// because a worker keeps the memory of its largest task.
    pub fn wait_for(&mut self, index: usize) -> Done {
        if let Some(done) = self.early.remove(&index) {
            return done;
        }
        // The channel closes when the last queued task has replied.
        for (replied, done) in &self.replies {
            let done = done.unwrap_or_else(|payload| panic::resume_unwind(payload));
            if replied == index {
                return done;
            }
            self.early.insert(replied, done);
        }
        self.pool.first().run(&self.batch[index], &self.pool.halt)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.queue = None;
        if thread::panicking() {
            return;
        }
        for thread in self.threads.drain(..) {
            // A job's panic has already been passed on by `wait_for`.
            let _ = thread.join();
        }
    }
}
