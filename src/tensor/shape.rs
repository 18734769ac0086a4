//! Arithmetic on shapes and indices.

/// The number of elements. It saturates, so an absurd shape is too large and never small.
pub fn numel(shape: &[usize]) -> usize {
    if shape.contains(&0) {
        0
    } else {
        shape.iter().fold(1, |n, &size| n.saturating_mul(size))
    }
}

/// Row-major strides, in elements.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1_usize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
    }
    strides
}

/// The position along each axis of the element with row-major `index`.
pub fn coordinates(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut at = vec![0; shape.len()];
    for (place, &size) in at.iter_mut().zip(shape).rev() {
        *place = index % size.max(1);
        index /= size.max(1);
    }
    at
}

/// Where the element with row-major `index` lies under `strides`.
pub fn locate(mut index: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (&size, &stride) in shape.iter().zip(strides).rev() {
        offset += index % size * stride;
        index /= size;
    }
    offset
}

/// The shape that two shapes broadcast to, if they do.
pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let rank = a.len().max(b.len());
    // Shapes are aligned at their last axis, and a missing axis has size 1.
    let size = |shape: &[usize], axis: usize| {
        (axis + shape.len())
            .checked_sub(rank)
            .map_or(1, |axis| shape[axis])
    };
    (0..rank)
        .map(|axis| match (size(a, axis), size(b, axis)) {
            (1, other) | (other, 1) => Some(other),
            (x, y) => (x == y).then_some(x),
        })
        .collect()
}

/// Strides that read a row-major tensor of `shape` as if it were broadcast to `full`.
pub fn broadcast_strides(shape: &[usize], full: &[usize]) -> Vec<usize> {
    let mut result = vec![0; full.len() - shape.len()];
    for (&size, stride) in shape.iter().zip(strides(shape)) {
        result.push(if size == 1 { 0 } else { stride });
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broadcasting_follows_numpy() {
        assert_eq!(broadcast(&[3, 1, 5], &[4, 1]), Some(vec![3, 4, 5]));
        assert_eq!(broadcast(&[0], &[1]), Some(vec![0]));
        assert_eq!(broadcast(&[2], &[3]), None);
        assert_eq!(broadcast_strides(&[4, 1], &[3, 4, 5]), [0, 1, 0]);
    }
}
