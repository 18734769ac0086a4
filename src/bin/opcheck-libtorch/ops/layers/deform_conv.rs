//! torchvision's deformable convolution, composed from ops that libtorch has.
//!
//! With channels last, the input is a table with a row for each pixel and offset group, and a
//! bilinear sample is a weighted sum of four rows. `embedding_bag` computes such sums and their
//! gradients without materialising the rows, which leaves one matrix product to do.

use tch::{Kind, Tensor};

use crate::args::Args;
use crate::error::{Error, Result};
use crate::ops::Outputs;

pub fn deform_conv2d(a: &Args) -> Outputs {
    let stored = a.input()?.f_kind()?;
    let working = match stored {
        Kind::Double => Kind::Double,
        Kind::Float | Kind::Half | Kind::BFloat16 => Kind::Float,
        _ => {
            return Err(Error::Unsupported(format!(
                "deform_conv2d has no {stored:?} kernel"
            )));
        }
    };
    let widened = |a: &Args, name: &str| Ok(a.tensor(name)?.f_to_kind(working)?);
    let (input, offset) = (widened(a, "input")?, widened(a, "offset")?);
    let (weight, bias) = (widened(a, "weight")?, a.maybe("bias", widened)?);
    let mask = a.maybe("mask", widened)?;

    let geometry = Geometry::of(a)?;
    let columns = geometry.sample(&input, &offset, mask.as_ref())?;
    let mut output = geometry.multiply(&columns, &weight)?;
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

impl Axis {
    /// Where each tap reads before its offset is added, as `[output, kernel]`.
    fn taps(&self, like: &Tensor) -> Result<Tensor> {
        let steps = |count: i64, step: i64| {
            Tensor::f_arange(count, (Kind::Int64, like.device()))?.f_mul_scalar(step)
        };
        let starts = steps(self.output, self.stride)?.f_sub_scalar(self.padding)?;
        Ok(starts
            .f_unsqueeze(1)?
            .f_add(&steps(self.kernel, self.dilation)?)?)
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
        Ok(Neighbours {
            index: pixel
                .f_where_scalarother(&inside, 0)?
                .f_to_kind(Kind::Int64)?,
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
    fn of(a: &Args) -> Result<Self> {
        let shape = |name: &str| {
            <[i64; 4]>::try_from(a.tensor(name)?.size())
                .map_err(|_| invalid(format!("`{name}` must have 4 dimensions")))
        };
        let [batch, channels, height, width] = shape("input")?;
        let [filters, group_channels, kernel_h, kernel_w] = shape("weight")?;
        let (stride, padding) = (a.pair("stride")?, a.pair("padding")?);
        let dilation = a.pair("dilation")?;

        let axis = |i: usize, input: i64, kernel: i64| {
            let (stride, padding, dilation) = (stride[i], padding[i], dilation[i]);
            if kernel < 1 || stride < 1 || dilation < 1 || padding < 0 {
                let rule = "kernel, stride and dilation must be positive, and padding at least 0";
                return Err(invalid(rule.into()));
            }
            let slack = input + 2 * padding - (dilation * (kernel - 1) + 1);
            if slack < 0 {
                return Err(invalid("the kernel is larger than the padded input".into()));
            }
            Ok(Axis {
                input,
                kernel,
                output: slack / stride + 1,
                stride,
                padding,
                dilation,
            })
        };
        let (y, x) = (axis(0, height, kernel_h)?, axis(1, width, kernel_w)?);

        let taps = kernel_h * kernel_w;
        let groups = split(channels, group_channels, "input channels")?;
        let offset_groups = split(shape("offset")?[1], 2 * taps, "offset channels")?;
        split(filters, groups, "filters")?;
        split(channels, offset_groups, "input channels")?;
        for (name, per_tap) in [("offset", 2), ("mask", 1)] {
            let expected = [batch, offset_groups * taps * per_tap, y.output, x.output];
            if let Some(found) = a.maybe(name, Args::tensor)?.map(Tensor::size)
                && found != expected
            {
                return Err(invalid(format!(
                    "`{name}` must be {expected:?}, not {found:?}"
                )));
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
        let Self {
            batch,
            offset_groups,
            y,
            x,
            ..
        } = self;
        let stored = [
            *batch,
            *offset_groups,
            y.kernel,
            x.kernel,
            per_tap,
            y.output,
            x.output,
        ];
        Ok(tensor
            .f_reshape(stored)?
            .f_permute([0, 5, 6, 2, 3, 1, 4])?
            .f_contiguous()?)
    }

    /// The table rows at the four corners of each sample, and their weights, both flat.
    /// A corner outside the image names `zero_row`, since a zero weight would not hide an infinity.
    fn corners(
        &self,
        offset: &Tensor,
        mask: Option<&Tensor>,
        zero_row: i64,
    ) -> Result<[Tensor; 2]> {
        let Self { y, x, .. } = self;
        let shift = self.by_sample(offset, 2)?;
        let rows = y.taps(offset)?.f_view([y.output, 1, y.kernel, 1, 1])?;
        let columns = x.taps(offset)?.f_view([x.output, 1, x.kernel, 1])?;
        let down = y.neighbours(&shift.f_select(-1, 0)?.f_add(&rows)?)?;
        let across = x.neighbours(&shift.f_select(-1, 1)?.f_add(&columns)?)?;

        let outer = |y: &Tensor, x: &Tensor| y.f_unsqueeze(-1)?.f_mul(&x.f_unsqueeze(-2)?);
        let mut weight = outer(&down.weight, &across.weight)?;
        if let Some(mask) = mask {
            weight = weight.f_mul(&self.by_sample(mask, 1)?.f_unsqueeze(-1)?)?;
        }

        let range = |count: i64| Tensor::f_arange(count, (Kind::Int64, offset.device()));
        let image = range(self.batch)?.f_reshape([self.batch, 1, 1, 1, 1, 1, 1])?;
        let line = image
            .f_mul_scalar(y.input)?
            .f_add(&down.index)?
            .f_unsqueeze(-1)?;
        let pixel = line
            .f_mul_scalar(x.input)?
            .f_add(&across.index.f_unsqueeze(-2)?)?;
        let group = range(self.offset_groups)?.f_view([self.offset_groups, 1, 1])?;
        let row = pixel.f_mul_scalar(self.offset_groups)?.f_add(&group)?;
        let row = row.f_where_scalarother(&outer(&down.inside, &across.inside)?, zero_row)?;
        Ok([row.f_flatten(0, -1)?, weight.f_flatten(0, -1)?])
    }

    /// Every sample, in the order `[N, oH, oW, kH, kW, C]`.
    fn sample(&self, input: &Tensor, offset: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        const SUM: i64 = 0;
        let rows = self.batch * self.y.input * self.x.input * self.offset_groups;
        let table = (input.f_permute([0, 2, 3, 1])?)
            .f_reshape([rows, self.channels / self.offset_groups])?
            .f_constant_pad_nd([0, 0, 0, 1])?
            .f_contiguous()?;
        let [corners, weights] = self.corners(offset, mask, rows)?;
        let bags = corners.numel() as i64 / 4;
        let starts = Tensor::f_arange(bags, (Kind::Int64, input.device()))?.f_mul_scalar(4)?;
        let weights = Some(weights);
        Ok(
            Tensor::f_embedding_bag(&table, &corners, &starts, false, SUM, false, weights, false)?
                .0,
        )
    }

    fn multiply(&self, samples: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let Self {
            batch,
            channels,
            filters,
            groups,
            ref y,
            ref x,
            ..
        } = *self;
        let (positions, taps) = (batch * y.output * x.output, y.kernel * x.kernel);
        let depth = taps * channels / groups;
        let samples = (samples.f_reshape([positions, taps, groups, channels / groups])?)
            .f_permute([2, 0, 1, 3])?
            .f_reshape([groups, positions, depth])?;
        let weight =
            weight
                .f_permute([0, 2, 3, 1])?
                .f_reshape([groups, filters / groups, depth])?;
        let product = samples
            .f_bmm(&weight.f_transpose(1, 2)?)?
            .f_transpose(0, 1)?;
        Ok(product
            .f_reshape([batch, y.output, x.output, filters])?
            .f_permute([0, 3, 1, 2])?)
    }
}

/// `total / part`, which must be a positive whole number.
fn split(total: i64, part: i64, what: &str) -> Result<i64> {
    if total < 1 || part < 1 || total % part != 0 {
        return Err(invalid(format!(
            "{total} {what} are not a positive multiple of {part}"
        )));
    }
    Ok(total / part)
}

fn invalid(why: String) -> Error {
    Error::Failed(format!("deform_conv2d: {why}"))
}
