//! Where in a tensor the errors are, and how large, coarsely enough to draw.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::block;
use super::scan::Gauge;
use crate::judge::Expected;
use crate::tensor::{View, numel};

const ROWS: usize = 48;
const COLUMNS: usize = 64;

/// An element's grade is 0 if it is exact. Grades 1 to 4 are errors up to 0.001, 0.01, 0.1 and 1
/// times its tolerance, 5 to 7 up to 10, 100 and 1,000 times, 8 beyond, and 9 is not finite.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Picture {
    /// The number of elements of each grade.
    pub histogram: [usize; 10],
    pub maps: Vec<HeatMap>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct HeatMap {
    /// What runs down it and across it, and how many of each there are.
    pub down: (String, usize),
    pub across: (String, usize),
    /// One digit for each cell: the worst grade among its elements.
    pub rows: Vec<String>,
}

struct Grid {
    size: (usize, usize),
    cells: Vec<Vec<u8>>,
}

impl Grid {
    fn new(size: (usize, usize)) -> Self {
        Self {
            size,
            cells: vec![vec![b'0'; size.1.min(COLUMNS)]; size.0.min(ROWS)],
        }
    }

    fn mark(&mut self, index: usize, grade: u8) {
        let (rows, columns) = (self.cells.len(), self.cells[0].len());
        let (row, column) = (index / self.size.1 % self.size.0, index % self.size.1);
        let cell = &mut self.cells[row * rows / self.size.0][column * columns / self.size.1];
        *cell = (*cell).max(b'0' + grade);
    }

    fn finish(self, down: String, across: String) -> HeatMap {
        let rows = self
            .cells
            .iter()
            .map(|row| String::from_utf8_lossy(row).into())
            .collect();
        HeatMap {
            down: (down, self.size.0),
            across: (across, self.size.1),
            rows,
        }
    }
}

/// The last two axes, and where there are more, the first against those between.
pub fn draw(got: View, expected: &Expected, gauge: Gauge, replaced: &[(usize, f64)]) -> Picture {
    let (shape, rank) = (got.shape, got.shape.len());
    let size = |back: usize| rank.checked_sub(back).map_or(1, |axis| shape[axis]);
    let mut plane = Grid::new((size(2), size(1)));
    let mut planes = (rank > 2).then(|| Grid::new((shape[0], numel(&shape[1..rank - 2]))));
    let mut histogram = [0; 10];
    block::shares(got, expected, gauge, replaced, |index, share| {
        let steps = [0.0, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3];
        let grade = if share.is_nan() {
            9
        } else {
            steps.iter().filter(|&&step| share > step).count() as u8
        };
        histogram[usize::from(grade)] += 1;
        if grade > 0 {
            plane.mark(index, grade);
            planes
                .iter_mut()
                .for_each(|grid| grid.mark(index / (size(2) * size(1)), grade));
        }
    });
    let axis = |back: usize| {
        rank.checked_sub(back)
            .map_or(String::new(), |axis| format!("axis {axis}"))
    };
    let between = match rank {
        ..=3 => String::new(),
        4 => axis(3),
        _ => format!("axes 1 to {}", rank - 3),
    };
    let maps = [plane.finish(axis(2), axis(1))]
        .into_iter()
        .chain(planes.map(|grid| grid.finish(axis(rank), between)));
    Picture {
        histogram,
        maps: maps.collect(),
    }
}
