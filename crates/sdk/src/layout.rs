//! Layouts. A plugin's buffers are row-major, so an array in another layout is its transpose to the plugin.

use std::fmt;

use crate::shape::Axes;
use crate::{Port, Result, Shape};

/// An array's axes in memory, slowest first. `None` is row-major, so that the usual case costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AxisOrder(Option<Box<[usize]>>);

impl AxisOrder {
    /// `order` has each axis once.
    pub fn new(order: &[usize]) -> Self {
        Self((!order.is_sorted()).then(|| order.into()))
    }

    pub fn of(port: &Port) -> Self {
        Self::new(port.axis_order.as_deref().unwrap_or_default())
    }

    pub fn is_row_major(&self) -> bool {
        self.0.is_none()
    }

    /// Reorders a list with an entry for each of the host's axes into the order of the plugin's.
    pub fn to_stored<T: Copy>(&self, list: &[T]) -> Axes<T> {
        self.0.as_ref().map_or_else(|| list.into(), |order| order.iter().map(|&axis| list[axis]).collect())
    }

    /// The inverse of [`Self::to_stored`].
    pub fn to_logical<T: Copy>(&self, list: &[T]) -> Axes<T> {
        let mut logical = Axes::from(list);
        self.0.iter().flatten().zip(list).for_each(|(&axis, &entry)| logical[axis] = entry);
        logical
    }

    pub fn stored_shape(&self, logical: &Shape) -> Result<Shape> {
        Shape::new(logical.element_type(), &self.to_stored(logical.dimensions()))
    }

    pub fn logical_shape(&self, stored: &Shape) -> Result<Shape> {
        Shape::new(stored.element_type(), &self.to_logical(stored.dimensions()))
    }

    /// The axes from the fastest to the slowest, as the C interface lists them.
    pub fn minor_to_major(&self, rank: usize) -> impl Iterator<Item = usize> {
        (0..rank).rev().map(|position| self.0.as_ref().map_or(position, |order| order[position]))
    }

    /// XLA's notation, such as `{1,0}`.
    pub fn display(&self, rank: usize) -> impl fmt::Display {
        let axes: Vec<_> = self.minor_to_major(rank).map(|axis| axis.to_string()).collect();
        format!("{{{}}}", axes.join(","))
    }
}
