//! torchvision's deformable convolution, composed from ops that libtorch has.
//!
//! With channels last, the input is a table with a row for each pixel and offset group, and a
//! bilinear sample is a weighted sum of four rows. `embedding_bag` computes such sums and their
//! gradients without materialising the rows, which leaves one matrix product to do.

use tch::{Device, Kind, Tensor};

use crate::args::Args;
use crate::error::{Result, Unsupported};
use crate::ops::Outputs;

/// Why the arguments do not fit together.
#[derive(Debug, thiserror::Error)]
pub enum DeformShapeError {
    #[error("`{name}` must have 4 dimensions")]
    Rank { name: &'static str },
    #[error("kernel, stride and dilation must be positive, and padding at least 0")]
    NotPositive,
    #[error("the kernel is larger than the padded input")]
    KernelTooLarge,
    #[error("{total} {what} are not a positive multiple of {part}")]
    Indivisible {
        what: &'static str,
        total: i64,
        part: i64,
    },
    #[error("`{name}` must be {expected:?}, not {found:?}")]
    Shape {
        name: &'static str,
        expected: [i64; 4],
        found: Vec<i64>,
    },
}

pub fn deform_conv2d(args: &Args) -> Outputs {
    let stored = args.input()?.f_kind()?;
    let working = match stored {
        Kind::Double => Kind::Double,
        Kind::Float | Kind::Half | Kind::BFloat16 => Kind::Float,
        kind => return Err(Unsupported::DeformKind { kind }.into()),
    };
    let widened = |args: &Args, name: &str| Ok(args.tensor(name)?.f_to_kind(working)?);
    let input = widened(args, "input")?;
    let offset = widened(args, "offset")?;
    let weight = widened(args, "weight")?;
    let bias = args.maybe("bias", widened)?;
    let mask = args.maybe("mask", widened)?;

    let geometry = Geometry::of(args)?;
    let samples = geometry.sample(&input, &offset, mask.as_ref())?;
    let mut output = geometry.multiply(&samples, &weight)?;
    if let Some(bias) = bias {
        output = output.f_add(&bias.f_reshape([geometry.filters, 1, 1])?)?;
    }
    Ok(vec![output.f_to_kind(stored)?])
}

/// The sizes along the height, or along the width.
struct Axis {
    input: i64,
    kernel: i64,
    output: i64,
    stride: i64,
    padding: i64,
    dilation: i64,
}

/// The two pixels between which each sample lies on one axis, in a last dimension of size 2.
struct Neighbours {
    index: Tensor,
    weight: Tensor,
    inside: Tensor,
}

/// The four corners of every sample, flattened.
struct Corners {
    /// The row of the table that holds each corner's pixel.
    rows: Tensor,
    weights: Tensor,
}

impl Axis {
    /// `index` is 0 for the height, and 1 for the width.
    fn of(args: &Args, index: usize, input: i64, kernel: i64) -> Result<Self> {
        let stride = args.pair("stride")?[index];
        let padding = args.pair("padding")?[index];
        let dilation = args.pair("dilation")?[index];
        if kernel < 1 || stride < 1 || dilation < 1 || padding < 0 {
            return Err(DeformShapeError::NotPositive.into());
        }
        let slack = input + 2 * padding - (dilation * (kernel - 1) + 1);
        if slack < 0 {
            return Err(DeformShapeError::KernelTooLarge.into());
        }
        Ok(Self {
            input,
            kernel,
            output: slack / stride + 1,
            stride,
            padding,
            dilation,
        })
    }

    /// Where each tap reads before its offset is added, as `[output, kernel]`.
    fn taps(&self, device: Device) -> Result<Tensor> {
        let windows = arange(self.output, device)?.f_mul_scalar(self.stride)?;
        let starts = windows.f_sub_scalar(self.padding)?.f_unsqueeze(1)?;
        let within_window = arange(self.kernel, device)?.f_mul_scalar(self.dilation)?;
        Ok(starts.f_add(&within_window)?)
    }

    /// At an integer coordinate, -1 included, the slope is the one towards the next pixel.
    fn neighbours(&self, coordinate: &Tensor) -> Result<Neighbours> {
        let floor = coordinate.f_detach()?.f_floor()?;
        let fraction = coordinate.f_sub(&floor)?;
        let weight = Tensor::f_stack(&[fraction.f_neg()?.f_add_scalar(1)?, fraction], -1)?;
        let pixel = Tensor::f_stack(&[&floor, &floor.f_add_scalar(1)?], -1)?;
        let inside = pixel.f_ge(0)?.f_logical_and(&pixel.f_lt(self.input)?)?;
        // A NaN is not inside either, but it keeps its weight, so that it reaches the output.
        let weighted = inside.f_logical_or(&pixel.f_isnan()?)?;
        let index = pixel.f_where_scalarother(&inside, 0)?;
        Ok(Neighbours {
            index: index.f_to_kind(Kind::Int64)?,
            weight: weight.f_where_scalarother(&weighted, 0)?,
            inside,
        })
    }
}

struct Geometry {
    batch: i64,
    channels: i64,
    filters: i64,
    groups: i64,
    offset_groups: i64,
    y: Axis,
    x: Axis,
}

impl Geometry {
    fn of(args: &Args) -> Result<Self> {
        let [batch, channels, height, width] = shape(args, "input")?;
        let [filters, group_channels, kernel_height, kernel_width] = shape(args, "weight")?;
        let y = Axis::of(args, 0, height, kernel_height)?;
        let x = Axis::of(args, 1, width, kernel_width)?;

        let taps = kernel_height * kernel_width;
        let groups = divide(channels, group_channels, "input channels")?;
        let [_, offset_channels, _, _] = shape(args, "offset")?;
        let offset_groups = divide(offset_channels, 2 * taps, "offset channels")?;
        divide(filters, groups, "filters")?;
        divide(channels, offset_groups, "input channels")?;
        for (name, per_tap) in [("offset", 2), ("mask", 1)] {
            let expected = [batch, offset_groups * taps * per_tap, y.output, x.output];
            if let Some(found) = args.maybe(name, Args::tensor)?.map(Tensor::size)
                && found != expected
            {
                let error = DeformShapeError::Shape {
                    name,
                    expected,
                    found,
                };
                return Err(error.into());
            }
        }
        Ok(Self {
            batch,
            channels,
            filters,
            groups,
            offset_groups,
            y,
            x,
        })
    }

    /// Regroups an offset or a mask as `[N, oH, oW, kH, kW, offset group, per_tap]`.
    fn by_sample(&self, tensor: &Tensor, per_tap: i64) -> Result<Tensor> {
        let stored = tensor.f_reshape([
            self.batch,
            self.offset_groups,
            self.y.kernel,
            self.x.kernel,
            per_tap,
            self.y.output,
            self.x.output,
        ])?;
        Ok(stored.f_permute([0, 5, 6, 2, 3, 1, 4])?.f_contiguous()?)
    }

    /// A corner outside the image names `zero_row`, since a zero weight would not hide an infinity.
    fn corners(&self, offset: &Tensor, mask: Option<&Tensor>, zero_row: i64) -> Result<Corners> {
        let Self { y, x, .. } = self;
        let device = offset.device();
        let shift = self.by_sample(offset, 2)?;
        let y_taps = y.taps(device)?.f_view([y.output, 1, y.kernel, 1, 1])?;
        let x_taps = x.taps(device)?.f_view([x.output, 1, x.kernel, 1])?;
        let down = y.neighbours(&shift.f_select(-1, 0)?.f_add(&y_taps)?)?;
        let across = x.neighbours(&shift.f_select(-1, 1)?.f_add(&x_taps)?)?;

        let mut weights = outer_product(&down.weight, &across.weight)?;
        if let Some(mask) = mask {
            weights = weights.f_mul(&self.by_sample(mask, 1)?.f_unsqueeze(-1)?)?;
        }

        let image = arange(self.batch, device)?.f_reshape([self.batch, 1, 1, 1, 1, 1, 1])?;
        let line = image.f_mul_scalar(y.input)?.f_add(&down.index)?;
        let line_start = line.f_unsqueeze(-1)?.f_mul_scalar(x.input)?;
        let pixel = line_start.f_add(&across.index.f_unsqueeze(-2)?)?;
        let group = arange(self.offset_groups, device)?.f_view([self.offset_groups, 1, 1])?;
        let rows = pixel.f_mul_scalar(self.offset_groups)?.f_add(&group)?;
        let inside = outer_product(&down.inside, &across.inside)?;
        let rows = rows.f_where_scalarother(&inside, zero_row)?;
        Ok(Corners {
            rows: rows.f_flatten(0, -1)?,
            weights: weights.f_flatten(0, -1)?,
        })
    }

    /// Every sample, in the order `[N, oH, oW, kH, kW, C]`.
    fn sample(&self, input: &Tensor, offset: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        const MODE_SUM: i64 = 0;
        let row_count = self.batch * self.y.input * self.x.input * self.offset_groups;
        let channels_last = input.f_permute([0, 2, 3, 1])?;
        let table = channels_last.f_reshape([row_count, self.channels / self.offset_groups])?;
        let with_zero_row = table.f_constant_pad_nd([0, 0, 0, 1])?.f_contiguous()?;
        let corners = self.corners(offset, mask, row_count)?;
        let sample_count = corners.rows.numel() as i64 / 4;
        let first_corners = arange(sample_count, input.device())?.f_mul_scalar(4)?;

        let scale_grad_by_freq = false;
        let sparse = false;
        let include_last_offset = false;
        let (samples, ..) = Tensor::f_embedding_bag(
            &with_zero_row,
            &corners.rows,
            &first_corners,
            scale_grad_by_freq,
            MODE_SUM,
            sparse,
            Some(corners.weights),
            include_last_offset,
        )?;
        Ok(samples)
    }

    /// Multiplies each group's samples by its filters, and returns the output as `[N, F, oH, oW]`.
    fn multiply(&self, samples: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let Self { y, x, .. } = self;
        let groups = self.groups;
        let positions = self.batch * y.output * x.output;
        let taps = y.kernel * x.kernel;
        let group_channels = self.channels / groups;
        let depth = taps * group_channels;
        let samples = samples
            .f_reshape([positions, taps, groups, group_channels])?
            .f_permute([2, 0, 1, 3])?
            .f_reshape([groups, positions, depth])?;
        let weight = weight.f_permute([0, 2, 3, 1])?;
        let weight = weight.f_reshape([groups, self.filters / groups, depth])?;
        let product = samples.f_bmm(&weight.f_transpose(1, 2)?)?;
        Ok(product
            .f_transpose(0, 1)?
            .f_reshape([self.batch, y.output, x.output, self.filters])?
            .f_permute([0, 3, 1, 2])?)
    }
}

fn shape(args: &Args, name: &'static str) -> Result<[i64; 4]> {
    let shape = args.tensor(name)?.size().try_into();
    shape.map_err(|_| DeformShapeError::Rank { name }.into())
}

/// `total / part`, which must be a positive whole number.
fn divide(total: i64, part: i64, what: &'static str) -> Result<i64> {
    if total < 1 || part < 1 || total % part != 0 {
        return Err(DeformShapeError::Indivisible { what, total, part }.into());
    }
    Ok(total / part)
}

fn arange(count: i64, device: Device) -> Result<Tensor> {
    Ok(Tensor::f_arange(count, (Kind::Int64, device))?)
}

/// The product of each of `y` with each of `x`, over their last axes.
fn outer_product(y: &Tensor, x: &Tensor) -> Result<Tensor> {
    Ok(y.f_unsqueeze(-1)?.f_mul(&x.f_unsqueeze(-2)?)?)
}
