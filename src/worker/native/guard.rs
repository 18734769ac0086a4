//! Memory that shows what a kernel did beyond it.
//!
//! A buffer lies between margins of a known pattern, which show a near miss, and those lie between
//! pages that may not be touched, which stop a wide one.

use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};

use memmap2::{MmapMut, MmapOptions};
use rustix::mm::{MprotectFlags, mprotect};

const MARGIN: usize = 1 << 16;
const FENCE: usize = 1 << 26;

/// Two bytes that, repeated, are a NaN in every type of 16 bits or more.
pub type Pattern = [u8; 2];
pub const PATTERNS: [Pattern; 2] = [[0xf5, 0xff], [0xfa, 0x7f]];

pub struct Guarded {
    map: MmapMut,
    len: usize,
}

fn paint(bytes: &mut [u8], pattern: Pattern) {
    bytes
        .chunks_mut(2)
        .for_each(|pair| pair.copy_from_slice(&pattern[..pair.len()]));
}

impl Guarded {
    /// All of it holds `pattern`.
    pub fn new(len: usize, pattern: Pattern) -> io::Result<Self> {
        let open = len.next_multiple_of(MARGIN) + 2 * MARGIN;
        let mut map = MmapOptions::new()
            .len(open + 2 * FENCE)
            .no_reserve_swap()
            .map_anon()?;
        for start in [0, FENCE + open] {
            // SAFETY: the pages are within `map`, and this type never reads or lends them.
            unsafe {
                mprotect(
                    map.as_mut_ptr().add(start).cast(),
                    FENCE,
                    MprotectFlags::empty(),
                )
            }?;
        }
        let mut guarded = Self { map, len };
        paint(guarded.open_mut(), PATTERNS[0]);
        paint(guarded.bytes_mut(), pattern);
        Ok(guarded)
    }

    fn open(&self) -> &[u8] {
        &self.map[FENCE..self.map.len() - FENCE]
    }

    fn open_mut(&mut self) -> &mut [u8] {
        let end = self.map.len() - FENCE;
        &mut self.map[FENCE..end]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.open()[MARGIN..][..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let len = self.len;
        &mut self.open_mut()[MARGIN..][..len]
    }

    /// The first and the last byte of the margins that were written to, from the buffer's start.
    pub fn overrun(&self) -> Option<(isize, isize)> {
        let open = self.open();
        let margins = (0..MARGIN).chain(MARGIN + self.len..open.len());
        let mut spoilt = margins.filter(|&at| open[at] != PATTERNS[0][at % 2]);
        let first = spoilt.next()?;
        let from_start = |at: usize| at as isize - MARGIN as isize;
        Some((
            from_start(first),
            from_start(spoilt.next_back().unwrap_or(first)),
        ))
    }

    /// Its addresses, fences included.
    pub fn reach(&self) -> std::ops::Range<usize> {
        let start = self.map.as_ptr() as usize;
        start..start + self.map.len()
    }
}

/// Ranges of addresses, and what to print on a fault within each.
pub type Watched = Vec<(std::ops::Range<usize>, String)>;

static WATCHED: AtomicPtr<Watched> = AtomicPtr::new(std::ptr::null_mut());

/// Runs `kernel`. If it hits a fence, the process says whose, and dies as it would have.
pub fn watch<T>(mut watched: Watched, kernel: impl FnOnce() -> T) -> T {
    extern "C" fn on_fault(_: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the system passes a valid `info`. The list is null, or is kept alive and
        // unchanged by `watch`. `write` may be called in a handler.
        unsafe {
            let address = (*info).si_addr() as usize;
            let watched = WATCHED
                .load(Ordering::SeqCst)
                .as_ref()
                .into_iter()
                .flatten();
            for (_, text) in watched.filter(|(range, _)| range.contains(&address)) {
                libc::write(2, text.as_ptr().cast(), text.len());
            }
        }
    }
    // SAFETY: a zeroed `sigaction` is valid. The handler resets itself, so the faulting instruction
    // is run again, and then ends the process.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESETHAND | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    }
    WATCHED.store(&raw mut watched, Ordering::SeqCst);
    let result = kernel();
    WATCHED.store(std::ptr::null_mut(), Ordering::SeqCst);
    result
}
