//! Where each bag's numbers lie in the output, and so in its gradient.

use tenon_embedding_index::bags::{Bags, Mode, check_limit};
use tenon_embedding_optimizers::table::Table;
use tenon_ir::ElementType::F32;
use tenon_ir::TensorType;
use tenon_kernel_api::require;
use tenon_kernel_api::{Call, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Sum,
    Mean,
    /// Each lookup has a row of the output.
    None,
}

/// Consecutive bags of one feature, whose outputs are evenly spaced. Distances count elements.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub first_bag: usize,
    pub bags: usize,
    pub table: usize,
    pub offset: usize,
    pub stride: usize,
}

pub struct OutputLayout {
    pub bags: Bags,
    pub tables: Vec<Table>,
    pub pooling: Pooling,
    /// In the order of their bags. With pooling, their outputs cover the whole, each element once.
    pub segments: Vec<Segment>,
    /// The output, as `f32`.
    pub output: TensorType,
    /// The width of the widest table in use. Without pooling, all tables in use have this width.
    pub width: usize,
}

impl OutputLayout {
    pub const ATTRIBUTES: &[&str] = &["pooling", "feature_tables", "batch_sizes", "bounds"];

    pub fn read(call: &Call<'_>, tables: Vec<Table>) -> Result<Self> {
        let poolings = [("sum", Pooling::Sum), ("mean", Pooling::Mean), ("none", Pooling::None)];
        let pooling = call.choice("pooling", &poolings)?.unwrap_or(Pooling::Sum);
        let feature_tables = call.sizes("feature_tables")?.unwrap_or_else(|| (0..tables.len()).collect());
        let rows: Vec<_> = tables.iter().map(|table| table.rows).collect();
        let bags = Bags::read(call, &rows, &feature_tables, Mode::read(call)?)?;
        let widths: Vec<_> = feature_tables.iter().map(|&table| tables[table].width).collect();
        let (features, width) = (widths.len(), widths.iter().copied().max().unwrap_or(0));

        let sizes = bags.batch_sizes.clone().unwrap_or_else(|| vec![bags.count / features; features]);
        let (ranks, all_widths) = (sizes.len() / features, widths.iter().sum());
        let (mut segments, mut first_bag) = (Vec::new(), 0);
        for (number, &size) in sizes.iter().enumerate() {
            segments.push(Segment {
                first_bag,
                bags: size,
                table: feature_tables[number / ranks],
                offset: 0,
                stride: 0,
            });
            first_bag += size;
        }
        let mut offset = 0;
        for (rank, feature) in (0..ranks).flat_map(|rank| (0..features).map(move |feature| (rank, feature))) {
            let segment = &mut segments[feature * ranks + rank];
            let (stride, rows) =
                if bags.batch_sizes.is_some() { (widths[feature], segment.bags) } else { (all_widths, 1) };
            (segment.offset, segment.stride) = (offset, stride);
            offset += rows * widths[feature];
        }
        let shape = match pooling {
            Pooling::None => {
                let least = widths.iter().copied().min().unwrap_or(0);
                require!(
                    least == width,
                    "without pooling all features need one width, but there are {least} and {width}"
                );
                vec![bags.lookups, width]
            }
            _ if bags.batch_sizes.is_some() => vec![offset],
            _ => vec![bags.count / features, all_widths],
        };
        check_limit(shape.iter().product(), TensorType::MAX_ELEMENTS, "elements in the output")?;
        Ok(Self { bags, tables, pooling, segments, output: TensorType::new(F32, &shape), width })
    }
}
