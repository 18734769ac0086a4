//! Room that single elements get beyond the planes, which their neighbours must not share: for a
//! kink in reach, or without limit where there is no verdict. It is stored as one code each.

use std::ops::Range;

use super::plane::{decode, encode};

/// Collects the room of a tensor's elements, in any order.
#[derive(Debug)]
pub struct ExtraEncoder {
    len: usize,
    /// It stays empty until an element gets some room.
    codes: Vec<u16>,
}

impl ExtraEncoder {
    pub fn new(len: usize) -> Self {
        Self {
            len,
            codes: Vec::new(),
        }
    }

    /// `room` is absolute. If it is not finite, the element has no verdict.
    pub fn allow(&mut self, index: usize, room: f64) {
        if room != 0.0 {
            self.codes.resize(self.len, 0);
            self.codes[index] = self.codes[index].max(encode(room));
        }
    }

    /// The codes, unless no element has any room.
    pub fn finish(self) -> Option<Vec<u16>> {
        (!self.codes.is_empty()).then_some(self.codes)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Extra<'a>(&'a [[u8; 2]]);

impl<'a> Extra<'a> {
    /// `None` if `bytes` are not the codes of a tensor of `len` elements.
    pub fn new(bytes: &'a [u8], len: usize) -> Option<Self> {
        let (codes, _) = bytes.as_chunks();
        (codes.len() == len).then_some(Self(codes))
    }

    #[inline(always)]
    pub fn any_in(&self, elements: Range<usize>) -> bool {
        let bytes = self.0[elements].as_flattened();
        bytes.iter().fold(0, |all, byte| all | byte) != 0
    }

    /// Adds the room of the elements from `start` on.
    #[inline(always)]
    pub fn add_to(&self, start: usize, errors: &mut [f64]) {
        for (error, &code) in errors.iter_mut().zip(&self.0[start..]) {
            *error += decode(u16::from_le_bytes(code));
        }
    }
}
