//! How a value is sharded across the devices.

use smallvec::SmallVec;
use tenon_ir::Reduction;

/// A mesh sub-axis of prime size, by its position in the [`Grid`](crate::grid::Grid).
pub type Digit = u8;
/// From the coarsest cut to the finest.
pub type Digits = SmallVec<[Digit; 8]>;
/// A bit for each digit.
pub type DigitSet = u32;

pub fn set_of(digits: &[Digit]) -> DigitSet {
    digits.iter().fold(0, |set, digit| set | 1 << digit)
}

pub fn has(set: DigitSet, digit: Digit) -> bool {
    set >> digit & 1 == 1
}

/// The digits in a set, most significant first.
pub fn members(set: DigitSet) -> Digits {
    (0..(DigitSet::BITS - set.leading_zeros()) as Digit).rev().filter(|&digit| has(set, digit)).collect()
}

/// The sharding of one value. No digit occurs twice, and the digits of a dimension divide its size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardLayout {
    /// For each dimension, the digits that number its parts.
    pub cuts: Vec<Digits>,
    /// Devices that differ in these digits hold partials, whose `reduction` is the shard.
    pub unreduced: DigitSet,
    /// `Sum` where nothing is unreduced.
    pub reduction: Reduction,
}

impl ShardLayout {
    pub fn whole(rank: usize) -> Self {
        Self::new(vec![Digits::new(); rank])
    }

    pub fn new(cuts: Vec<Digits>) -> Self {
        Self { cuts, ..Self::default() }
    }

    pub fn with_unreduced(&self, unreduced: DigitSet, reduction: Reduction) -> Self {
        Self { cuts: self.cuts.clone(), unreduced, reduction: if unreduced == 0 { Reduction::Sum } else { reduction } }
    }

    pub fn reduced(&self) -> Self {
        Self::new(self.cuts.clone())
    }

    /// The digits that cut a dimension.
    pub fn cutting(&self) -> DigitSet {
        self.cuts.iter().fold(0, |set, cut| set | set_of(cut))
    }

    pub fn used(&self) -> DigitSet {
        self.cutting() | self.unreduced
    }
}
