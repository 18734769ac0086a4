//! Where in a tensor the errors are, and how large, coarsely enough to draw.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::block;
use super::check::TensorCheck;
use crate::tensor::numel;

/// The most cells that a map has.
const ROWS: usize = 48;
const COLUMNS: usize = 64;

/// An element's grade is the number of these shares of its tolerance that it exceeds.
const GRADE_LIMITS: [f64; 8] = [0.0, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3];
const GRADE_NOT_FINITE: u8 = 9;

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
    /// The name and the size of the axis that runs down the map.
    pub down: (String, usize),
    /// The name and the size of the axis that runs across the map.
    pub across: (String, usize),
    /// One digit for each cell: the worst grade among its elements.
    pub rows: Vec<String>,
}

/// A heat map that is being filled in. A cell may stand for several of its positions.
struct Grid {
    height: usize,
    width: usize,
    /// Grades, as ASCII digits.
    cells: Vec<Vec<u8>>,
}

impl Grid {
    fn new(height: usize, width: usize) -> Self {
        Self {
            height,
            width,
            cells: vec![vec![b'0'; width.min(COLUMNS)]; height.min(ROWS)],
        }
    }

    /// `index` is row-major, and wraps round at the end of the grid.
    fn mark(&mut self, index: usize, grade: u8) {
        let row = index / self.width % self.height;
        let column = index % self.width;
        let cell_row = row * self.cells.len() / self.height;
        let cell_column = column * self.cells[0].len() / self.width;
        let cell = &mut self.cells[cell_row][cell_column];
        *cell = (*cell).max(b'0' + grade);
    }

    fn finish(self, down: String, across: String) -> HeatMap {
        let text = |row: &Vec<u8>| String::from_utf8_lossy(row).into();
        HeatMap {
            down: (down, self.height),
            across: (across, self.width),
            rows: self.cells.iter().map(text).collect(),
        }
    }
}

/// Draws a map of the last two axes. A tensor that has more gets a second map, of its first axis
/// against those between.
pub fn draw(check: &TensorCheck) -> Picture {
    let shape = check.got.shape;
    let rank = shape.len();
    let row_axis = rank.checked_sub(2);
    let column_axis = rank.checked_sub(1);
    let height = row_axis.map_or(1, |axis| shape[axis]);
    let width = column_axis.map_or(1, |axis| shape[axis]);

    let mut within_planes = Grid::new(height, width);
    let mut among_planes = (rank > 2).then(|| Grid::new(shape[0], numel(&shape[1..rank - 2])));
    let mut histogram = [0; 10];
    let mark = |index: usize, share: f64| {
        let grade = grade(share);
        histogram[usize::from(grade)] += 1;
        if grade > 0 {
            within_planes.mark(index, grade);
            if let Some(grid) = &mut among_planes {
                grid.mark(index / (height * width), grade);
            }
        }
    };
    block::visit_shares(
        check.got,
        &check.expected,
        check.gauge,
        &check.replaced,
        mark,
    );

    let mut maps = vec![within_planes.finish(axis_name(row_axis), axis_name(column_axis))];
    if let Some(grid) = among_planes {
        let between = match rank {
            ..=3 => String::new(),
            4 => axis_name(Some(1)),
            _ => format!("axes 1 to {}", rank - 3),
        };
        maps.push(grid.finish(axis_name(Some(0)), between));
    }
    Picture { histogram, maps }
}

fn grade(share: f64) -> u8 {
    if share.is_nan() {
        return GRADE_NOT_FINITE;
    }
    GRADE_LIMITS.iter().filter(|&&limit| share > limit).count() as u8
}

fn axis_name(axis: Option<usize>) -> String {
    axis.map_or(String::new(), |axis| format!("axis {axis}"))
}
