//! Finds the tensors in the pickle of a `.pt` file. It builds data, and calls nothing.
//!
//! The crates that read these files take only a dict of tensors, and no float8. A dump is most
//! often one bare tensor.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::FileError;
use super::torch::StoredTensor;
use crate::tensor::DType;

const MALFORMED: FileError = FileError::Damaged("its pickle is malformed");
/// Containers may share their items, and even hold themselves.
const MOST_VISITS: usize = 1 << 20;
const LONGEST_NAME: usize = 1024;

/// The index of an object among all that have been built.
type Id = usize;

enum Object {
    /// A value that has no bearing on tensors, such as `None` or a float.
    Other,
    Int(i64),
    Text(String),
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global(String),
    Tensor(StoredTensor),
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    /// What the names of the storages' members begin with.
    folder: &'a str,
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The height of the stack at each mark.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

/// Names each tensor by the keys and indices that lead to it, as in `layers.0`.
pub fn tensors(bytes: &[u8], folder: &str) -> Result<IndexMap<String, StoredTensor>, FileError> {
    let mut machine = Machine {
        rest: bytes,
        folder,
        ..Machine::default()
    };
    loop {
        match machine.take(1)?[0] {
            b'.' => break,
            opcode => machine.step(opcode)?,
        }
    }
    let root = machine.pop()?;
    machine.named_tensors(root)
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Result<(), FileError> {
        let object = match opcode {
            b'N' | 0x88 | 0x89 => Object::Other,
            b'G' => self.take(8).map(|_| Object::Other)?,
            b'C' => self.counted(1).map(|_| Object::Other)?,
            b'B' => self.counted(4).map(|_| Object::Other)?,
            b'K' => Object::Int(self.number(1)? as i64),
            b'M' => Object::Int(self.number(2)? as i64),
            b'J' => Object::Int((self.number(4)? as i32).into()),
            0x8a => long(self.counted(1)?),
            0x8c => Object::Text(String::from_utf8_lossy(self.counted(1)?).into()),
            b'X' => Object::Text(String::from_utf8_lossy(self.counted(4)?).into()),
            b'}' => Object::Dict(Vec::new()),
            b']' | b')' => Object::Sequence(Vec::new()),
            b't' => Object::Sequence(self.pop_to_mark()?),
            0x85..=0x87 => Object::Sequence(self.pop_several((opcode - 0x84).into())?),
            b'c' => Object::Global(format!("{}.{}", self.line()?, self.line()?)),
            0x93 => {
                let parts = self.pop_several(2)?;
                Object::Global(format!("{}.{}", self.text(parts[0])?, self.text(parts[1])?))
            }
            b'R' | 0x81 => self.reduce()?,
            _ => return self.rearrange(opcode),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    /// Carries out the opcodes that build no new object.
    fn rearrange(&mut self, opcode: u8) -> Result<(), FileError> {
        match opcode {
            // The protocol's number, and the length of a frame.
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            // A storage stays the tuple that describes it.
            b'Q' => {}
            // The attributes of an ordered dict.
            b'b' => _ = self.pop()?,
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' | 0x94 => {
                let slot = match opcode {
                    b'q' => self.number(1)?,
                    b'r' => self.number(4)?,
                    _ => self.memo.len(),
                };
                self.memo.insert(slot, *self.stack.last().ok_or(MALFORMED)?);
            }
            b'h' | b'j' => {
                let slot = self.number(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&slot).ok_or(MALFORMED)?);
            }
            b'a' | b's' | b'e' | b'u' => {
                let added = match opcode {
                    b'a' => self.pop_several(1)?,
                    b's' => self.pop_several(2)?,
                    _ => self.pop_to_mark()?,
                };
                let container = *self.stack.last().ok_or(MALFORMED)?;
                match &mut self.objects[container] {
                    Object::Sequence(items) | Object::Dict(items) => items.extend(added),
                    _ => return Err(MALFORMED),
                }
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }

    /// What a call of one of PyTorch's own functions would give.
    fn reduce(&mut self) -> Result<Object, FileError> {
        let call = self.pop_several(2)?;
        let function = self.global(call[0])?;
        let args = self.items(call[1])?;
        match (function, args) {
            ("collections.OrderedDict", []) => Ok(Object::Dict(Vec::new())),
            ("torch.Size" | "torch.device", _) => Ok(Object::Other),
            ("torch._utils._rebuild_parameter", [tensor, ..]) => match &self.objects[*tensor] {
                Object::Tensor(tensor) => Ok(Object::Tensor(tensor.clone())),
                _ => Err(MALFORMED),
            },
            // A further argument would mark the values as negated or conjugated.
            ("torch._utils._rebuild_tensor_v2", [_, _, _, _, _, _]) => self.tensor(args, None),
            ("torch._utils._rebuild_tensor_v3", [_, _, _, _, _, _, dtype]) => {
                self.tensor(args, Some(*dtype))
            }
            _ => Err(FileError::Pickled(function.into())),
        }
    }

    /// `args` are the storage, the start, the shape and the strides.
    fn tensor(&self, args: &[Id], dtype: Option<Id>) -> Result<Object, FileError> {
        let &[_, storage_class, key, ..] = self.items(args[0])? else {
            return Err(MALFORMED);
        };
        let class = self.global(dtype.unwrap_or(storage_class))?;
        let dtype = match class.trim_end_matches("Storage") {
            "torch.Char" => Some(DType::I8),
            name => DType::parse(name),
        };
        let tensor = StoredTensor {
            member: format!("{}{}", self.folder, self.text(key)?),
            dtype: dtype.ok_or_else(|| FileError::Unsupported(class.into()))?,
            start: self.size(args[1])?,
            shape: self.sizes(args[2])?,
            strides: self.sizes(args[3])?,
        };
        if tensor.shape.len() != tensor.strides.len() {
            return Err(MALFORMED);
        }
        Ok(Object::Tensor(tensor))
    }

    fn named_tensors(&self, root: Id) -> Result<IndexMap<String, StoredTensor>, FileError> {
        let mut found = IndexMap::new();
        let mut pending = vec![(String::new(), root)];
        let mut visits = 0;
        while let Some((name, id)) = pending.pop() {
            if let Object::Tensor(tensor) = &self.objects[id]
                && found.insert(name.clone(), tensor.clone()).is_some()
            {
                return Err(FileError::Damaged("two of its tensors have one name"));
            }
            for (key, item) in self.children(id).into_iter().rev() {
                visits += 1;
                if visits > MOST_VISITS || name.len() + key.len() > LONGEST_NAME {
                    return Err(FileError::Damaged("its containers do not end"));
                }
                let dot = if name.is_empty() { "" } else { "." };
                pending.push((format!("{name}{dot}{key}"), item));
            }
        }
        Ok(found)
    }

    /// The items that may hold tensors, with their keys.
    fn children(&self, id: Id) -> Vec<(String, Id)> {
        let key = |id: Id| match &self.objects[id] {
            Object::Text(text) => text.clone(),
            Object::Int(number) => number.to_string(),
            _ => "?".into(),
        };
        let mut children: Vec<_> = match &self.objects[id] {
            Object::Sequence(items) => {
                let numbered = items.iter().enumerate();
                numbered.map(|(i, item)| (i.to_string(), *item)).collect()
            }
            Object::Dict(items) => {
                let pairs = items.chunks_exact(2);
                pairs.map(|pair| (key(pair[0]), pair[1])).collect()
            }
            _ => Vec::new(),
        };
        children.retain(|(_, item)| !matches!(self.objects[*item], Object::Other | Object::Int(_)));
        children
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], FileError> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or(MALFORMED)?;
        self.rest = rest;
        Ok(taken)
    }

    /// An unsigned little-endian number of this many bytes.
    fn number(&mut self, width: usize) -> Result<usize, FileError> {
        let bytes = self.take(width)?.iter().rev();
        Ok(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// The bytes that follow their own count.
    fn counted(&mut self, width: usize) -> Result<&'a [u8], FileError> {
        let count = self.number(width)?;
        self.take(count)
    }

    fn line(&mut self) -> Result<String, FileError> {
        let end = self.rest.iter().position(|&byte| byte == b'\n');
        let line = self.take(end.ok_or(MALFORMED)? + 1)?;
        Ok(String::from_utf8_lossy(line.trim_ascii_end()).into())
    }

    fn pop(&mut self) -> Result<Id, FileError> {
        self.stack.pop().ok_or(MALFORMED)
    }

    fn pop_several(&mut self, count: usize) -> Result<Vec<Id>, FileError> {
        let height = self.stack.len().checked_sub(count).ok_or(MALFORMED)?;
        Ok(self.stack.split_off(height))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>, FileError> {
        let height = self.marks.pop().ok_or(MALFORMED)?;
        self.pop_several(self.stack.len().checked_sub(height).ok_or(MALFORMED)?)
    }

    fn text(&self, id: Id) -> Result<&str, FileError> {
        match &self.objects[id] {
            Object::Text(text) => Ok(text),
            _ => Err(MALFORMED),
        }
    }

    fn global(&self, id: Id) -> Result<&str, FileError> {
        match &self.objects[id] {
            Object::Global(name) => Ok(name),
            _ => Err(MALFORMED),
        }
    }

    fn items(&self, id: Id) -> Result<&[Id], FileError> {
        match &self.objects[id] {
            Object::Sequence(items) => Ok(items),
            _ => Err(MALFORMED),
        }
    }

    fn size(&self, id: Id) -> Result<usize, FileError> {
        match self.objects[id] {
            Object::Int(number) => usize::try_from(number).map_err(|_| MALFORMED),
            _ => Err(MALFORMED),
        }
    }

    fn sizes(&self, id: Id) -> Result<Vec<usize>, FileError> {
        self.items(id)?.iter().map(|&id| self.size(id)).collect()
    }
}

/// A little-endian integer in two's complement.
fn long(bytes: &[u8]) -> Object {
    if bytes.len() > size_of::<i64>() {
        return Object::Other;
    }
    let is_negative = bytes.last().is_some_and(|top| *top >= 0x80);
    let mut extended = [if is_negative { 0xff } else { 0 }; size_of::<i64>()];
    extended[..bytes.len()].copy_from_slice(bytes);
    Object::Int(i64::from_le_bytes(extended))
}
