//! The static shape of a batch of lookups: which bags belong to which feature, and which table each feature uses.

use tenon_ir::{ElementType, TensorType};
use tenon_kernel_api::DeviceError;
use tenon_kernel_api::require;
use tenon_kernel_api::{Call, Result};

/// The most lookups, and the most bags, in one call. A status gives their positions as `i32`.
pub const MAX_ITEMS: usize = i32::MAX as usize - 1;
/// In place of a row, for a lookup that takes no part.
pub const SKIPPED: u32 = u32::MAX;
/// The most rows in all of a call's tables.
pub const MAX_ROWS: usize = SKIPPED as usize - 1;
pub const INTEGERS: &[ElementType] = &[ElementType::I32, ElementType::I64];

/// What to do about an index out of range, or offsets out of order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Reports it, and does nothing.
    Refuse,
    /// Reports it, and takes row 0 instead.
    Repair,
    /// Reports it, and leaves the lookup out.
    Skip,
    RepairSilently,
    /// Neither reports nor changes anything.
    Off,
}

impl Mode {
    pub(crate) const ALL: [(&str, Self); 5] = [
        ("refuse", Self::Refuse),
        ("repair", Self::Repair),
        ("skip", Self::Skip),
        ("repair_silently", Self::RepairSilently),
        ("off", Self::Off),
    ];

    /// Reads the attribute `bounds` of a call that accesses a table, for which `off` is not allowed.
    pub fn read(call: &Call<'_>) -> Result<Self> {
        Ok(call.choice("bounds", &Self::ALL[..4])?.unwrap_or(Self::Refuse))
    }

    /// The row that stands in for one out of range.
    pub(crate) fn replacement(self) -> u32 {
        if matches!(self, Self::Repair | Self::RepairSilently) { 0 } else { SKIPPED }
    }

    pub(crate) fn reports(self) -> bool {
        matches!(self, Self::Refuse | Self::Repair | Self::Skip)
    }
}

/// The kind of the first fault, the number of faults, its feature, table and position, and whether the call refused.
pub fn status_type() -> TensorType {
    TensorType::new(ElementType::I32, &[6])
}

#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub number: usize,
    pub first_bag: usize,
    pub table: usize,
    /// The number of rows in its table, from 1 to [`MAX_ROWS`].
    pub rows: usize,
}

/// The lookups of a call whose operand 0 is the indices and, if it has offsets, whose operand 1 is those.
#[derive(Clone, Debug)]
pub struct Bags {
    pub index_type: ElementType,
    /// Without offsets, one bag holds every index.
    pub offset_type: Option<ElementType>,
    pub lookups: usize,
    pub count: usize,
    /// At least one, in the order of their bags.
    pub features: Vec<Feature>,
    /// Unless all features have one batch size: for each feature, its size on each rank.
    pub batch_sizes: Option<Vec<usize>>,
    pub mode: Mode,
    /// Whether indices may follow the last bag.
    pub allows_padding: bool,
}

impl Bags {
    /// `table_rows` has the rows of each table, and `feature_tables` the table of each feature.
    pub fn read(call: &Call<'_>, table_rows: &[usize], feature_tables: &[usize], mode: Mode) -> Result<Self> {
        let (indices, offsets) = operands(call)?;
        let (count, features) = (offsets.elements() - 1, feature_tables.len());
        check_rows(table_rows)?;
        require!(features > 0, "it needs at least one feature");
        let batch_sizes = call.sizes("batch_sizes")?;
        let batches: Vec<usize> = match &batch_sizes {
            None => vec![batch_size(count, features)?; features],
            Some(sizes) => {
                let length = sizes.len();
                require!(
                    length > 0 && length.is_multiple_of(features),
                    "batch_sizes must have as many sizes for each of the {features} features, but has {length}"
                );
                let total = sizes.iter().copied().fold(0, usize::saturating_add);
                require!(total == count, "batch_sizes add up to {total}, but the offsets are for {count} bags");
                sizes.chunks(length / features).map(|ranks| ranks.iter().sum()).collect()
            }
        };
        let (mut features, mut first_bag, tables) = (Vec::new(), 0, table_rows.len());
        for (feature, (&table, batch)) in feature_tables.iter().zip(batches).enumerate() {
            require!(table < tables, "feature {feature} is to use table {table}, but there are {tables} tables");
            features.push(Feature { number: feature, first_bag, table, rows: table_rows[table] });
            first_bag += batch;
        }
        let (index_type, offset_type, lookups) = (indices.element, Some(offsets.element), indices.elements());
        Ok(Self { index_type, offset_type, lookups, count, features, batch_sizes, mode, allows_padding: true })
    }

    /// Indices into one table, with no offsets.
    pub fn read_single(call: &Call<'_>, rows: usize, mode: Mode) -> Result<Self> {
        let indices = items(call, 0, "the indices", INTEGERS)?;
        check_rows(&[rows])?;
        Ok(Self {
            index_type: indices.element,
            offset_type: None,
            lookups: indices.elements(),
            count: 1,
            features: vec![Feature { number: 0, first_bag: 0, table: 0, rows }],
            batch_sizes: None,
            mode,
            allows_padding: false,
        })
    }
}

/// The types of the indices and the offsets.
pub(crate) fn operands<'a>(call: &Call<'a>) -> Result<(&'a TensorType, &'a TensorType)> {
    let (indices, offsets) = (items(call, 0, "the indices", INTEGERS)?, items(call, 1, "the offsets", INTEGERS)?);
    require!(offsets.elements() > 0, "there must be one offset more than there are bags, but there is none");
    Ok((indices, offsets))
}

pub(crate) fn batch_size(bags: usize, features: usize) -> Result<usize> {
    require!(
        bags.is_multiple_of(features),
        "{} offsets make {bags} bags, which {features} features cannot share equally",
        bags + 1
    );
    Ok(bags / features)
}

/// An operand of one dimension, whose positions fit in an `i32`.
pub(crate) fn items<'a>(call: &Call<'a>, position: usize, name: &str, types: &[ElementType]) -> Result<&'a TensorType> {
    let ty = call.operand(position, name, types, Some(1))?;
    check_limit(ty.elements(), MAX_ITEMS, &format!("elements in {name}")).map(|()| ty)
}

pub fn check_limit(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        Err(DeviceError::Unsupported(format!("{count} {what}, over the limit of {limit},")))
    } else {
        Ok(())
    }
}

fn check_rows(table_rows: &[usize]) -> Result<()> {
    let empty = table_rows.iter().position(|&rows| rows == 0);
    require!(empty.is_none(), "table {} has no rows", empty.unwrap_or_default());
    check_limit(table_rows.iter().copied().fold(0, usize::saturating_add), MAX_ROWS, "rows in all")
}
