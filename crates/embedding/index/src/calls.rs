//! The signatures of the custom calls, checked once for every platform.

use tenon_ir::ElementType::{F32, F64, I32, I64, U32, U64};
use tenon_ir::{ElementType, TensorType};
use tenon_kernel_api::require;
use tenon_kernel_api::{Call, Result};

use crate::bags::{self, Bags, INTEGERS, MAX_ITEMS, Mode, check_limit, items, status_type};

fn vector(element: ElementType, length: usize) -> TensorType {
    TensorType::new(element, &[length])
}

/// `(indices, offsets) -> (indices, offsets, status)`
pub struct CheckBounds(pub Bags);

impl CheckBounds {
    pub const TARGET: &str = "tenon_embedding_check_bounds";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&["rows", "feature_tables", "batch_sizes", "bounds", "allow_padding"])?;
        let rows = call.required("rows", Call::sizes)?;
        let feature_tables = call.sizes("feature_tables")?.unwrap_or_else(|| (0..rows.len()).collect());
        let mode = call.choice("bounds", &Mode::ALL)?.unwrap_or(Mode::Refuse);
        let bags = Bags::read(call, &rows, &feature_tables, mode)?;
        call.expect(2, &[&call.operands()[..2], &[status_type()]].concat(), &[])?;
        Ok(Self(Bags { allows_padding: call.flag("allow_padding")?, ..bags }))
    }

    /// Whether the results may differ from the operands.
    pub fn repairs(&self) -> bool {
        !matches!(self.0.mode, Mode::Refuse | Mode::Off)
    }
}

/// An ascending order of integers by their low bits.
#[derive(Clone, Copy)]
pub struct Order {
    pub key_bytes: usize,
    pub bits: u32,
    /// The sign bit, if it is among the sorted bits. Inverting it makes signed keys sort as unsigned ones.
    pub flip: u64,
}

impl Order {
    fn read(call: &Call<'_>, key: ElementType) -> Result<Self> {
        let whole = key.bits() as usize;
        let bits = call.size("key_bits")?.unwrap_or(whole);
        require!((1..=whole).contains(&bits), "key_bits must be from 1 to {whole} for keys of type {key}, not {bits}");
        let flip = if bits == whole && INTEGERS.contains(&key) { 1 << (whole - 1) } else { 0 };
        Ok(Self { key_bytes: key.bytes(), bits: bits as u32, flip })
    }
}

/// `(keys, values) -> (keys, values)`
pub struct SortPairs {
    pub count: usize,
    pub order: Order,
    pub value_bytes: usize,
}

impl SortPairs {
    pub const TARGET: &str = "tenon_embedding_sort_pairs";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&["key_bits"])?;
        let keys = items(call, 0, "the keys", &[I32, I64, U32, U64])?;
        let values = items(call, 1, "the values", &[I32, I64, U32, U64, F32, F64])?;
        call.expect_operand(1, "the values", &keys.with_element(values.element))?;
        call.expect(2, &[keys.clone(), values.clone()], &[])?;
        Ok(Self {
            count: keys.elements(),
            order: Order::read(call, keys.element)?,
            value_bytes: values.element.bytes(),
        })
    }
}

/// How many low bits of an *info* hold the sample. An info is the `i32` `feature << sample_bits | sample`.
fn sample_bits(call: &Call<'_>, features: usize, batch: usize) -> Result<u32> {
    require!(features > 0, "it needs at least one feature");
    check_limit(features, MAX_ITEMS, "features")?;
    let most = (features as u32).leading_zeros() as usize;
    let bits = call.size("sample_bits")?.unwrap_or(most);
    require!(bits <= most, "{features} features leave {most} bits for the sample, not {bits}");
    require!(batch < 1 << bits, "a batch of {batch} does not fit in the {bits} bits that an info has for the sample");
    Ok(bits as u32)
}

/// `() -> (bits, mask)`
pub struct InfosMetadata {
    pub results: [u32; 2],
}

impl InfosMetadata {
    pub const TARGET: &str = "tenon_embedding_get_infos_metadata";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&["batch_size", "features"])?;
        let batch = call.required("batch_size", Call::size)?;
        require!(batch > 0, "batch_size must be positive");
        let bits = sample_bits(call, call.required("features", Call::size)?, batch)?;
        call.expect(0, &[TensorType::scalar(I32), TensorType::scalar(I32)], &[])?;
        Ok(Self { results: [bits, (1 << bits) - 1] })
    }
}

/// `(batch_offsets, rank_offsets, output_offsets, width_offsets) -> (row_output_offsets, infos)`
pub struct VbeMetadata {
    pub features: usize,
    pub ranks: usize,
    pub bags: usize,
    pub sample_bits: u32,
    pub offset_type: ElementType,
}

impl VbeMetadata {
    pub const TARGET: &str = "tenon_embedding_generate_vbe_metadata";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&["sample_bits"])?;
        let shape = &call.operand(1, "the rank offsets", &[I32], Some(2))?.shape;
        let (features, ranks) = (shape[0], shape[1].saturating_sub(1));
        require!(ranks > 0, "the rank offsets need two columns or more");
        check_limit(features * shape[1], MAX_ITEMS, "rank offsets")?;
        let sample_bits = sample_bits(call, features, 0)?;
        let offset_type = call.operand(2, "the output offsets", INTEGERS, None)?.element;
        call.expect_operand(0, "the batch offsets", &vector(I32, features + 1))?;
        call.expect_operand(2, "the output offsets", &vector(offset_type, ranks * features + 1))?;
        call.expect_operand(3, "the width offsets", &vector(I32, features + 1))?;
        let bags = call.results().first().map_or(0, TensorType::elements);
        check_limit(bags, MAX_ITEMS, "bags")?;
        call.expect(4, &[vector(offset_type, bags), vector(I32, bags)], &[])?;
        Ok(Self { features, ranks, bags, sample_bits, offset_type })
    }
}

/// `(indices, offsets, first_rows, [bag_infos])
/// -> (keys, sorted_keys, sorted_infos, run_keys, run_lengths, run_count, run_offsets)`
pub struct TransposeInput {
    pub lookups: usize,
    pub bags: usize,
    pub features: usize,
    /// How many runs the results have room for.
    pub slots: usize,
    /// The types of the first three operands.
    pub types: [ElementType; 3],
    pub order: Order,
    pub sample_bits: u32,
    pub has_bag_infos: bool,
    /// Whether an info gives a lookup's position, rather than its sample.
    pub is_unpooled: bool,
    pub info_bytes: usize,
}

impl TransposeInput {
    pub const TARGET: &str = "tenon_embedding_transpose_input";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&["key_bits", "sample_bits", "unpooled"])?;
        let (indices, offsets) = bags::operands(call)?;
        let first_rows = items(call, 2, "the first rows", INTEGERS)?;
        let (lookups, bags) = (indices.elements(), offsets.elements() - 1);
        let features = first_rows.elements().saturating_sub(1);
        require!(features > 0, "the first rows must be one more than the features, of which there must be some");
        let (has_bag_infos, is_unpooled) = (call.operands().len() > 3, call.flag("unpooled")?);
        let batch = if has_bag_infos {
            call.expect_operand(3, "the bags' infos", &vector(I32, bags)).map(|()| 0)?
        } else {
            bags::batch_size(bags, features)?
        };
        let sample_bits = sample_bits(call, features, if is_unpooled { 0 } else { batch })?;

        let is_wide = call.results().get(2).is_some_and(|infos| infos.element == I64);
        let info = if is_unpooled && (is_wide || lookups * features > MAX_ITEMS) { I64 } else { I32 };
        let slots = call.results().get(3).map_or(lookups, TensorType::elements);
        check_limit(slots, MAX_ITEMS, "runs")?;
        let results = [
            indices.clone(),
            indices.clone(),
            vector(info, lookups),
            vector(indices.element, slots),
            vector(I32, slots),
            vector(I32, 1),
            vector(I32, slots + 1),
        ];
        call.expect(3 + usize::from(has_bag_infos), &results, &[])?;
        Ok(Self {
            lookups,
            bags,
            features,
            slots,
            types: [indices.element, offsets.element, first_rows.element],
            order: Order::read(call, indices.element)?,
            sample_bits,
            has_bag_infos,
            is_unpooled,
            info_bytes: info.bytes(),
        })
    }

    pub fn first_result(&self) -> usize {
        3 + usize::from(self.has_bag_infos)
    }
}
