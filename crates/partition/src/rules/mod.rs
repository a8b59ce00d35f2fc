//! An operation as a nest of loops, its *factors*, each of which runs along some dimensions of its arrays.
//!
//! A matrix product has three: rows, columns and the contraction. Sharding an operation means assigning digits to its
//! factors. A dimension may consist of several factors, as in a reshape; a minor one can then be sharded only if the
//! major ones are fully sharded, down to size 1. A dimension with no factor cannot be sharded.

mod operations;
mod windows;

use smallvec::SmallVec;

pub use operations::{random_parts, rule};
pub use windows::Halo;

use crate::grid::Grid;
use crate::layout::{DigitSet, Digits, ShardLayout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Each device does its part without communication.
    Independent,
    /// It can be cut, for a small exchange or some masking.
    Linked,
    /// No result has this factor, so sharding it leaves each device with a partial.
    Reduced,
    /// The operation cannot be split along this factor. Shardings still propagate through it.
    Whole,
}

#[derive(Clone, Copy, Debug)]
pub struct Factor {
    /// The number of its parts must divide this.
    pub size: usize,
    pub role: Role,
}

/// The factors of one dimension, from the coarsest.
pub type Factors = SmallVec<[usize; 2]>;

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub factors: Vec<Factor>,
    /// For each operand and then each result, the factors of each dimension.
    pub arrays: Vec<Vec<Factors>>,
    /// Digits that no factor may have.
    pub forbidden: DigitSet,
}

impl Rule {
    /// A rule under which nothing is cut.
    pub fn new(ranks: impl Iterator<Item = usize>) -> Self {
        Self { arrays: ranks.map(|rank| vec![Factors::new(); rank]).collect(), ..Self::default() }
    }

    /// Adds a factor that runs along these dimensions of these arrays, within the factors that they already have.
    pub fn add(&mut self, size: usize, role: Role, places: impl IntoIterator<Item = (usize, usize)>) {
        places.into_iter().for_each(|(array, dimension)| self.arrays[array][dimension].push(self.factors.len()));
        self.factors.push(Factor { size: size.max(1), role });
    }

    /// Shares the digits of one cut out among the factors of its dimension, as far as they divide them.
    pub fn project<'a>(&self, factors: &[usize], mut cut: &'a [u8], grid: &Grid) -> SmallVec<[(usize, &'a [u8]); 2]> {
        let mut shares = SmallVec::new();
        for &factor in factors {
            let share = grid.dividing(cut, self.factors[factor].size);
            shares.push((factor, share));
            cut = &cut[share.len()..];
            if grid.count(share) < self.factors[factor].size {
                break;
            }
        }
        shares
    }

    /// The layout of an array when each factor has these digits.
    pub fn layout(&self, array: usize, assigned: &[Digits]) -> ShardLayout {
        let cut = |factors: &Factors| factors.iter().flat_map(|&factor| &assigned[factor]).copied().collect();
        ShardLayout::new(self.arrays[array].iter().map(cut).collect())
    }

    /// A factor that has digits although a coarser one beside it is not fully sharded.
    pub fn misplaced(&self, assigned: &[Digits], grid: &Grid) -> Option<usize> {
        self.arrays.iter().flatten().find_map(|factors| {
            let finer = factors.iter().skip_while(|&&it| grid.count(&assigned[it]) == self.factors[it].size).skip(1);
            finer.copied().find(|&factor| !assigned[factor].is_empty())
        })
    }
}

pub fn greatest_common_divisor(left: usize, right: usize) -> usize {
    if right == 0 { left } else { greatest_common_divisor(right, left % right) }
}
