//! A file without a name that the runner and a worker both map. It vanishes with them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use memmap2::MmapMut;

pub struct Shared {
    file: File,
    map: Option<MmapMut>,
}

impl Shared {
    pub fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let file = {
            use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
            let fd = memfd_create("opcheck", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            fcntl_add_seals(&fd, SealFlags::SHRINK)?;
            File::from(fd)
        };
        #[cfg(not(target_os = "linux"))]
        let file = tempfile::tempfile()?;
        Ok(Self { file, map: None })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Makes the file at least this long.
    pub fn grow(&mut self, len: usize) -> io::Result<()> {
        if len > self.bytes().len() {
            self.file.set_len(len as u64)?;
            self.follow()?;
        }
        Ok(())
    }

    /// Maps what has been added to the file.
    pub fn follow(&mut self) -> io::Result<()> {
        if self.file.metadata()?.len() > self.bytes().len() as u64 {
            self.map = None;
            // SAFETY: the file never shrinks, so the mapping stays backed. The protocol has the
            // two sides take turns, and a worker that writes out of turn can only spoil plain
            // bytes, which are copied or compared but never trusted as pointers or lengths.
            self.map = Some(unsafe { MmapMut::map_mut(&self.file)? });
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        self.map.as_deref().unwrap_or_default()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.map.as_deref_mut().unwrap_or_default()
    }
}
