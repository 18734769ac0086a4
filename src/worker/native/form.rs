//! The dtype, shape and layout in which a native kernel gets each of its tensors.

use crate::protocol::{Shaped, WireTensor};
use crate::tensor::packed::Packing;
use crate::tensor::{DType, TensorName};
use crate::worker::Error;

#[derive(Clone)]
pub struct Form {
    /// The name that the tensor is judged under.
    pub name: TensorName,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Option<Vec<usize>>,
    pub packing: Option<Packing>,
    /// How many elements into its storage it starts.
    pub start: usize,
}

impl Form {
    /// The form of an input or an upstream gradient. It has the layout that the runner gave it,
    /// unless the kernel demands a format. `c0` then replaces that format's usual block size.
    pub fn of_input(
        name: &str,
        place: &WireTensor,
        demanded: Option<&str>,
        c0: Option<usize>,
    ) -> Result<Self, Error> {
        let dtype = DType::try_from(place.dtype.clone())?;
        let requested = place.format.as_deref();
        if let Some(demanded) = demanded
            && (place.strides.is_some()
                || place.start > 0
                || requested.is_some_and(|format| format != demanded))
        {
            let message = format!("this kernel takes `{name}` in {demanded} alone");
            return Err(Error::unsupported(message));
        }
        let packing = match demanded.or(requested) {
            Some(format) => Some(pack(format, &place.shape, dtype, c0.or(place.c0))?),
            None => None,
        };
        Ok(Self {
            name: TensorName::after(name),
            dtype,
            shape: place.shape.clone(),
            strides: place.strides.clone(),
            start: place.start,
            packing,
        })
    }

    /// The form of an output. Unless the kernel demands a format, it has that of the first input,
    /// if its rank allows.
    pub fn of_output(
        output: &Shaped,
        demanded: Option<&str>,
        first_input: Option<&Packing>,
    ) -> Result<Self, Error> {
        let dtype = DType::try_from(output.dtype.clone())?;
        let c0 = first_input.map(|packing| packing.c0);
        let packing = match (demanded, first_input) {
            (Some(format), _) => Some(pack(format, &output.shape, dtype, c0)?),
            (None, Some(like)) => Packing::new(like.format, &output.shape, dtype, c0),
            (None, None) => None,
        };
        Ok(Self {
            name: TensorName::output(&output.name),
            dtype,
            shape: output.shape.clone(),
            strides: None,
            start: 0,
            packing,
        })
    }

    /// The form of this input's gradient, which has the input's format but never its strides.
    pub fn gradient(&self) -> Self {
        Self {
            name: TensorName::gradient(self.name.subject()),
            strides: None,
            start: 0,
            ..self.clone()
        }
    }

    /// The shape in memory, which includes a packed format's padding.
    pub fn stored_shape(&self) -> &[usize] {
        match &self.packing {
            Some(packing) => &packing.stored,
            None => &self.shape,
        }
    }
}

fn pack(format: &str, shape: &[usize], dtype: DType, c0: Option<usize>) -> Result<Packing, Error> {
    Packing::new(format, shape, dtype, c0)
        .ok_or_else(|| Error::unsupported(format!("a tensor of {shape:?} has no format {format}")))
}
