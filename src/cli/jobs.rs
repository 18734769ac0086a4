//! `--jobs`: several workers take cases from one list, within the memory that is free.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{RwLock, mpsc};
use std::thread;

/// A case's tensors, the kernel's copies of its results, and scratch memory.
const COPIES: usize = 3;

/// The threads that each of `jobs` workers may use, so that they do not fight over cores.
pub fn threads(jobs: usize) -> usize {
    (thread::available_parallelism().map_or(1, usize::from) / jobs).max(1)
}

/// Has the `workers` do tasks whose tensors take `sizes` bytes. `hear` gets a function that waits
/// for the result of a task.
///
/// A worker keeps the memory of its largest task. So every task that is too large for one
/// worker's share goes to the first worker, while the others wait.
pub fn share<W: Send, T: Send>(
    workers: Vec<W>,
    sizes: &[usize],
    work: impl Fn(&mut W, usize) -> T + Sync,
    hear: impl FnOnce(&mut dyn FnMut(usize) -> Option<T>),
) {
    let free = crate::base::memory::available().map_or(usize::MAX, |bytes| bytes as usize);
    let limit = free / 2 / workers.len() / COPIES;
    let (large, small): (Vec<_>, Vec<_>) = (0..sizes.len()).partition(|&task| sizes[task] > limit);
    let (next, memory) = (AtomicUsize::new(0), RwLock::new(()));
    let (sender, results) = mpsc::channel();
    thread::scope(|scope| {
        for (index, mut worker) in workers.into_iter().enumerate() {
            let (sender, large, small) = (sender.clone(), &large, &small);
            let (next, memory, work) = (&next, &memory, &work);
            scope.spawn(move || {
                while let Some(&task) = small.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let _shared = memory.read();
                    sender.send((task, work(&mut worker, task))).ok()?;
                }
                for &task in large.iter().filter(|_| index == 0) {
                    let _alone = memory.write();
                    sender.send((task, work(&mut worker, task))).ok()?;
                }
                Some(())
            });
        }
        drop(sender);
        let mut early = HashMap::new();
        hear(&mut move |task| {
            while !early.contains_key(&task) {
                let (done, result) = results.recv().ok()?;
                early.insert(done, result);
            }
            early.remove(&task)
        });
    });
}
