//! The control channel: JSON lines, out of reach of anything that a kernel prints.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;

use crate::protocol::Reply;

pub struct Channel {
    requests: BufReader<File>,
    replies: File,
}

impl Channel {
    /// Moves stdin and stdout to private descriptors. Stdout then leads to stderr.
    pub fn take_stdio() -> io::Result<Self> {
        let requests = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let replies = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self { requests: BufReader::new(requests), replies })
    }

    /// The next line, or `None` once the runner has closed the channel.
    pub fn receive(&mut self) -> io::Result<Option<String>> {
        (&mut self.requests).lines().next().transpose()
    }

    pub fn send(&mut self, reply: &Reply) -> io::Result<()> {
        let mut line = serde_json::to_vec(reply)?;
        line.push(b'\n');
        self.replies.write_all(&line)
    }
}
