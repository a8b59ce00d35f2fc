//! The tuning table: which shapes of tiles to try, and in what order. `tiles.txt` shows its format.

use super::tiles::SIDE;
use crate::program::Architecture;

#[derive(Clone, Debug)]
pub struct TuningTable {
    pub(super) products: Vec<ProductShape>,
    pub(super) attention: Vec<AttentionShape>,
}

impl TuningTable {
    /// The shapes in `text`, followed by the built-in ones, of which the last fit any GPU. An error is the line at fault.
    pub fn with_preferred(text: &str) -> Result<Self, &str> {
        let mut table = Self { products: Vec::new(), attention: Vec::new() };
        for line in text.trim_start_matches('\u{feff}').lines().chain(include_str!("tiles.txt").lines()) {
            let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            let Some(kind) = words.next() else { continue };
            let numbers: Vec<usize> = words.map(str::parse).collect::<Result<_, _>>().map_err(|_| line)?;
            let are_sides = |sides: &[usize]| sides.iter().all(|side| [1, 2, 4].contains(side));
            match (kind, &numbers[..]) {
                ("product", &[a, b, c, d, stages @ 2..=4]) if are_sides(&[a, b, c, d]) && a * b <= 8 => {
                    table.products.push(ProductShape { waves: [a, b], sums: [c, d], stages });
                }
                ("attention", &[waves, down, across]) if are_sides(&numbers) => {
                    table.attention.push(AttentionShape { waves, scores: [down, across] });
                }
                _ => return Err(line),
            }
        }
        Ok(table)
    }
}

impl Default for TuningTable {
    fn default() -> Self {
        Self::with_preferred("").expect("the built-in table is valid")
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ProductShape {
    /// The waves of a block, down and across.
    pub waves: [usize; 2],
    /// The blocks of 16 by 16 sums that each wave holds, down and across.
    pub sums: [usize; 2],
    /// The most tiles of each operand that shared memory holds at once.
    pub stages: usize,
}

impl ProductShape {
    /// The rows and columns of a tile.
    pub fn tile(self) -> [usize; 2] {
        [0, 1].map(|side| SIDE * self.waves[side] * self.sums[side])
    }

    /// The shape with each number of stages that is worth trying, most first.
    pub fn with_fewer_stages(self, architecture: &Architecture) -> impl Iterator<Item = Self> {
        stages(architecture, self.stages).map(move |stages| Self { stages, ..self })
    }
}

/// Without asynchronous copies, registers hold the next tile. One stage then leaves room for more blocks, and a second
/// serves only operands whose chunks are too small to hold.
pub(super) fn stages(architecture: &Architecture, most: usize) -> impl Iterator<Item = usize> + use<> {
    if architecture.has_async_copies { (2..=most).rev().collect() } else { vec![1, 2] }.into_iter()
}

#[derive(Clone, Copy, Debug)]
pub(super) struct AttentionShape {
    pub waves: usize,
    /// The blocks of 16 by 16 scores that each wave holds, down and across.
    pub scores: [usize; 2],
}

impl AttentionShape {
    /// The rows and columns of a tile.
    pub fn tile(self) -> [usize; 2] {
        [SIDE * self.waves * self.scores[0], SIDE * self.scores[1]]
    }
}
