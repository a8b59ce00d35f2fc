//! Follows axes through reshapes, transpositions and broadcasts.
//!
//! An *axis* is one of the loops of the whole computation, such as the batch, the heads, the queries or the keys. Each
//! dimension of an array is a run of axes, and a dimension of size 1 has none. So a reshape keeps an array's list of axes.

use tenon_ir::{Dimensions, Function, Instruction, Operation, Value};

/// An index into [`Space::sizes`].
pub(super) type Axis = usize;

/// A value, with its axes in row-major order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Array {
    pub value: Value,
    pub axes: Dimensions,
}

#[derive(Clone)]
pub(super) struct Space {
    /// The scores' axes come first. Those that products sum over, or add, follow.
    pub sizes: Vec<usize>,
    pub score_axes: usize,
    pub key: Axis,
    /// An axis of the scores within which some dimension ends, and the size of its outer part.
    pub wanted_split: Option<(Axis, usize)>,
}

impl Space {
    pub fn new(sizes: Vec<usize>, key: Axis) -> Self {
        Self { score_axes: sizes.len(), sizes, key, wanted_split: None }
    }

    /// The scores' axes with the wanted split made, for another attempt at matching.
    pub fn refined(&self) -> Option<Self> {
        let ((axis, outer), mut sizes) = (self.wanted_split?, self.sizes[..self.score_axes].to_vec());
        sizes[axis] /= outer;
        sizes.insert(axis, outer);
        Some(Self::new(sizes, self.key + usize::from(axis < self.key)))
    }

    pub fn add_axis(&mut self, size: usize) -> Axis {
        self.sizes.push(size);
        self.sizes.len() - 1
    }

    pub fn shape(&self, axes: &[Axis]) -> Dimensions {
        axes.iter().map(|&axis| self.sizes[axis]).collect()
    }

    /// The axes of each dimension of an array. Returns `None` if a dimension ends within an axis.
    pub fn dimensions(&mut self, function: &Function, array: &Array) -> Option<Vec<Dimensions>> {
        let mut axes = array.axes.iter().copied();
        let dimension = |&size: &usize| {
            let (mut run, mut rest) = (Dimensions::new(), size);
            while rest > 1 {
                let axis = axes.next()?;
                if !rest.is_multiple_of(self.sizes[axis]) {
                    let may_split = axis < self.score_axes && axis != self.key && self.sizes[axis].is_multiple_of(rest);
                    self.wanted_split = self.wanted_split.or(may_split.then_some((axis, rest)));
                    return None;
                }
                rest /= self.sizes[axis];
                run.push(axis);
            }
            Some(run)
        };
        function.ty(array.value).shape.iter().map(dimension).collect()
    }

    /// The result of `user`, if it only reshapes or transposes `array`.
    pub fn forward(&mut self, function: &Function, array: &Array, user: &Instruction) -> Option<Array> {
        let axes = match &user.operation {
            Operation::Reshape(_) => array.axes.clone(),
            Operation::Transpose(permutation) => {
                let dimensions = self.dimensions(function, array)?;
                permutation.iter().flat_map(|&it| dimensions[it].clone()).collect()
            }
            _ => return None,
        };
        Some(Array { value: user.results[0], axes })
    }

    /// What `array` is a reshape, transposition or broadcast of.
    fn backward(&mut self, function: &Function, array: &Array) -> Option<Array> {
        let Instruction { operation, operands, .. } = function.definition(array.value)?;
        let axes = match operation {
            Operation::Reshape(_) => array.axes.clone(),
            Operation::Transpose(permutation) => {
                let mut moved: Vec<_> = permutation.iter().zip(self.dimensions(function, array)?).collect();
                moved.sort_by_key(|&(&source, _)| source);
                moved.into_iter().flat_map(|(_, axes)| axes).collect()
            }
            Operation::Broadcast { dimensions: places, .. } => {
                let dimensions = self.dimensions(function, array)?;
                let kept = places.iter().zip(&function.ty(operands[0]).shape).filter(|&(_, &size)| size > 1);
                kept.flat_map(|(&place, _)| dimensions[place].clone()).collect()
            }
            _ => return None,
        };
        Some(Array { value: operands[0], axes })
    }

    /// The array behind all the reshapes, transpositions and broadcasts that can be followed.
    pub fn source(&mut self, function: &Function, mut array: Array) -> Array {
        while let Some(operand) = self.backward(function, &array) {
            array = operand;
        }
        array
    }
}
