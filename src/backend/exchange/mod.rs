//! A board with no worker: a call's inputs go into a folder, and its results are read from there.
//!
//! Both directions see the same request, so the results fit a case just if that request does.

mod manifest;
mod read;
mod write;

use std::path::PathBuf;
use std::time::Duration;

pub use manifest::Encoding;

use super::channel::{Channel, Connector, Deadline, Files};
use crate::base::paths::stem;
use crate::case::{Address, Framework};
use crate::protocol::{
    self, ALIASED, CallError, CallErrorKind, CallRequest, Done, Memory, OFFSET, Ready, Reply,
    Request, STRIDED,
};
use crate::tensor::packed::Packing;

#[derive(Clone, Copy)]
pub enum Direction {
    Write(Encoding),
    Read,
}

#[derive(Clone)]
pub struct FolderConnector {
    pub root: PathBuf,
    pub direction: Direction,
}

impl Connector for FolderConnector {
    fn connect(
        &self,
        _address: &Address,
        _files: &Files,
        _from_the_future: bool,
        _deadline: Deadline,
    ) -> Result<Box<dyn Channel>, CallError> {
        let encoding = match self.direction {
            Direction::Write(encoding) => write::begin(&self.root, encoding).map(|()| encoding),
            Direction::Read => manifest::Export::read(&self.root).map(|export| export.encoding),
        };
        Ok(Box::new(FolderChannel {
            folders: self.clone(),
            encoding: encoding?,
            call: None,
        }))
    }
}

struct FolderChannel {
    folders: FolderConnector,
    encoding: Encoding,
    /// The call that has been sent and not yet answered.
    call: Option<CallRequest>,
}

impl FolderChannel {
    fn ready(&self) -> Ready {
        let mut layouts = vec![ALIASED];
        if self.encoding == Encoding::Raw {
            layouts.extend([STRIDED, OFFSET]);
            layouts.extend(Packing::FORMATS);
        }
        Ready {
            protocol: protocol::VERSION,
            framework: Framework::Files.name().into(),
            version: format!("in .{}", self.encoding.extension()),
            device: "an unknown device".into(),
            gradients: true,
            layouts: layouts.into_iter().map(String::from).collect(),
            buffers: true,
            ..Ready::default()
        }
    }
}

impl Channel for FolderChannel {
    fn memory(&self) -> Option<Memory> {
        None
    }

    fn send(&mut self, request: &Request, _: &mut Files, _: Deadline) -> Result<(), CallError> {
        if let Request::Call(call) = request {
            self.call = Some(call.clone());
        }
        Ok(())
    }

    fn receive(&mut self, files: &mut Files, _: Deadline) -> Result<Reply, CallError> {
        let Some(call) = self.call.take() else {
            return Ok(Reply::Ready(self.ready()));
        };
        let Some(case) = &call.case else {
            let why =
                "files hold only the results of exported cases, so they can only be a candidate";
            return Err(CallError::new(CallErrorKind::Setup, why));
        };
        let folder = self.folders.root.join(stem(&case.id));
        let due = manifest::Manifest::of(&call, case, self.encoding, files.inputs.bytes())?;
        let done = match self.folders.direction {
            Direction::Write(_) => write::case(&folder, &due, files).map(|()| Done::default()),
            Direction::Read => read::case(&folder, &due, &call, files),
        };
        Ok(Reply::Done(done?))
    }

    fn hang_up(&mut self, _limit: Duration) -> bool {
        true
    }
}
