//! Memory that shows what a kernel did beyond it.
//!
//! A buffer lies between margins of a known pattern, which show a near miss. The margins lie
//! between fences, which are pages that may not be touched, and which stop a wide miss.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, ptr};

use memmap2::{MmapMut, MmapOptions};
use rustix::mm::{MprotectFlags, mprotect};

const MARGIN: usize = 1 << 16;
const FENCE: usize = 1 << 26;

/// Two bytes that, repeated, are a NaN in every floating type of 16 bits or more.
pub type Pattern = [u8; 2];
/// What margins hold, and what results hold before a kernel writes them.
pub const POISON: Pattern = [0xf5, 0xff];
/// What results hold in a pass that confirms that some were left unwritten.
pub const SECOND_POISON: Pattern = [0xfa, 0x7f];

pub struct Guarded {
    /// A fence, a margin, the buffer, a margin and a fence.
    map: MmapMut,
    /// The size of the buffer alone.
    len: usize,
}

impl Guarded {
    /// A buffer of `len` bytes that hold `pattern`.
    pub fn new(len: usize, pattern: Pattern) -> io::Result<Self> {
        let accessible = len.next_multiple_of(MARGIN) + 2 * MARGIN;
        let mut map = MmapOptions::new()
            .len(accessible + 2 * FENCE)
            .no_reserve_swap()
            .map_anon()?;
        for start in [0, FENCE + accessible] {
            // SAFETY: the pages are within `map`, and this type never reads or lends them.
            unsafe {
                let fence = map.as_mut_ptr().add(start);
                mprotect(fence.cast(), FENCE, MprotectFlags::empty())?;
            }
        }
        let mut guarded = Self { map, len };
        paint(guarded.accessible_mut(), POISON);
        paint(guarded.bytes_mut(), pattern);
        Ok(guarded)
    }

    /// The buffer and its margins.
    fn accessible(&self) -> &[u8] {
        &self.map[FENCE..self.map.len() - FENCE]
    }

    fn accessible_mut(&mut self) -> &mut [u8] {
        let end = self.map.len() - FENCE;
        &mut self.map[FENCE..end]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.accessible()[MARGIN..][..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let len = self.len;
        &mut self.accessible_mut()[MARGIN..][..len]
    }

    /// The first to the last byte that was written in the margins, counted from the buffer's start.
    pub fn overrun(&self) -> Option<RangeInclusive<isize>> {
        let bytes = self.accessible();
        let margins = (0..MARGIN).chain(MARGIN + self.len..bytes.len());
        let mut written = margins.filter(|&position| bytes[position] != POISON[position % 2]);
        let first = written.next()?;
        let last = written.next_back().unwrap_or(first);
        let from_start = |position: usize| position as isize - MARGIN as isize;
        Some(from_start(first)..=from_start(last))
    }

    /// The addresses of all of the memory, fences included.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.map.as_ptr() as usize;
        start..start + self.map.len()
    }
}

fn paint(bytes: &mut [u8], pattern: Pattern) {
    for pair in bytes.chunks_mut(2) {
        pair.copy_from_slice(&pattern[..pair.len()]);
    }
}

/// What to print on a segmentation fault within a range of addresses. The text is made beforehand,
/// since a signal handler may not allocate.
pub struct Watched {
    pub addresses: Range<usize>,
    pub message: String,
}

/// The list of the running call of [`watch`], or null if there is none.
static WATCHED: AtomicPtr<Vec<Watched>> = AtomicPtr::new(ptr::null_mut());

/// Runs `kernel`. If it hits a fence, the process says whose, and then dies as it would have.
pub fn watch<T>(mut watched: Vec<Watched>, kernel: impl FnOnce() -> T) -> T {
    // SAFETY: a zeroed `sigaction` is valid. The handler resets itself, so the faulting instruction
    // is run again, and then ends the process.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_segfault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESETHAND | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
    }
    WATCHED.store(&raw mut watched, Ordering::SeqCst);
    let result = kernel();
    WATCHED.store(ptr::null_mut(), Ordering::SeqCst);
    result
}

extern "C" fn on_segfault(_: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the system passes a valid `info`.
    let address = unsafe { (*info).si_addr() } as usize;
    // SAFETY: the list is null, or is kept alive and unchanged by `watch`.
    let Some(watched) = (unsafe { WATCHED.load(Ordering::SeqCst).as_ref() }) else {
        return;
    };
    for Watched { addresses, message } in watched {
        if addresses.contains(&address) {
            // SAFETY: the pointer comes with its length, and `write` may be called in a handler.
            unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
        }
    }
}
