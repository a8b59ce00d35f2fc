//! The names of each operation's properties. The bytecode holds only their values, in the order of the names.

use super::cursor::Cursor;
use super::tables::Tables;
use crate::error::{Result, ensure};
use crate::syntax::{Attribute, Dictionary, Name, Type};

/// What is known of one of the operation names in a file.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    pub name: Name<'a>,
    /// The properties' names with spaces between them, unless the operation cannot be decoded. That of an optional
    /// one ends in `?`.
    properties: Option<&'static str>,
}

impl<'a> Schema<'a> {
    pub fn new(dialect: &'a str, operation: &'a str) -> Self {
        let known = operation.rsplit_once("_v").filter(|_| dialect == "vhlo");
        if let Some((operation, version)) = known
            && let Some(properties) = version.parse().ok().and_then(|version| vhlo_properties(operation, version))
        {
            let dialect = if matches!(operation, "func" | "call") { "func" } else { "stablehlo" };
            return Self { name: Name { dialect, operation }, properties: Some(properties) };
        }
        let properties = match (dialect, operation) {
            ("builtin", "module") => Some("sym_name?"),
            ("builtin", _) => Some(""),
            ("sdy", _) => Some(shardy_properties(operation)),
            _ => None,
        };
        Self { name: Name { dialect, operation }, properties }
    }

    pub fn check_supported(&self) -> Result<()> {
        let [major, minor, patch] = crate::CURRENT_VERSION;
        ensure!(
            self.properties.is_some(),
            Unsupported,
            "the operation is not in portable StableHLO {major}.{minor}.{patch}; pass text, or bytecode from \
             serialize_portable_artifact for that version or an older one"
        );
        Ok(())
    }
}

impl<'a> Tables<'a> {
    pub fn read_properties(&mut self, schema: Schema, mut data: Cursor) -> Result<Dictionary<'a>> {
        let mut entries = Vec::new();
        for name in schema.properties.unwrap_or_default().split_ascii_whitespace() {
            let (index, present) = if name.ends_with('?') { data.flagged()? } else { (data.index()?, true) };
            if present {
                match self.attribute_at(index)? {
                    Attribute::Type(ty) if *ty == Type::None => {}
                    value => entries.push((name.trim_end_matches('?').into(), value)),
                }
            }
        }
        Dictionary::new(entries)
    }
}

fn shardy_properties(operation: &str) -> &'static str {
    match operation {
        "all_gather" => "gathering_axes out_sharding",
        "all_reduce" | "all_slice" | "all_to_all" | "collective_permute" | "reduce_scatter" => "out_sharding",
        "constant" => "value",
        "data_flow_edge" => "sharding?",
        "manual_computation" => "in_shardings manual_axes out_shardings",
        "mesh" => "mesh sym_name",
        "named_computation" => "in_shardings? name out_shardings?",
        "propagation_barrier" => "allowed_direction",
        "replicated_to_unreduced" | "sharded_to_unreduced" => "axes out_sharding",
        "reshard" | "sharding_constraint" => "sharding",
        "sharding_group" => "group_id",
        _ => "",
    }
}

/// Names that nothing reads are left off the end of a list, or the list is left empty.
fn vhlo_properties(operation: &str, version: u32) -> Option<&'static str> {
    Some(match (operation, version) {
        ("batch_norm_grad" | "batch_norm_inference" | "batch_norm_training", 1) => "epsilon feature_index",
        ("broadcast", 1) => "broadcast_sizes",
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", 1) => "broadcast_dimensions",
        ("call", 1) => "callee",
        ("cholesky", 1) => "lower",
        ("compare", 1) => "compare_type comparison_direction",
        ("composite", 1 | 2) => "composite_attributes decomposition name",
        ("concatenate" | "get_dimension_size" | "set_dimension_size" | "sort", 1) => "dimension",
        ("constant", 1) => "value",
        ("convolution", 1) => {
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
             input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
             kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
             output_spatial_dimensions padding precision_config rhs_dilation window_reversal window_strides"
        }
        ("dynamic_conv", 2) => {
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
             input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
             kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
             output_spatial_dimensions precision_config rhs_dilation window_reversal window_strides"
        }
        ("custom_call", 1 | 2) => {
            "api_version backend_config call_target_name called_computations has_side_effect operand_layouts \
             output_operand_aliases result_layouts"
        }
        ("dot", 1) => "precision_config",
        ("dot_general", 1) => {
            "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
             rhs_contracting_dimensions"
        }
        ("dot_general", 2) => {
            "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
             lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config \
             rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions"
        }
        ("dynamic_gather", 1) => "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map",
        ("dynamic_gather", 2) => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims \
             start_index_map start_indices_batching_dims"
        }
        ("dynamic_slice", 1) => "slice_sizes",
        ("einsum" | "unary_einsum", 1) => "einsum_config",
        ("fft", 1) => "fft_length fft_type",
        ("func", 1) => "arg_attrs function_type res_attrs sym_name sym_visibility",
        ("gather", 1) => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map"
        }
        ("gather", 2) => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims slice_sizes \
             start_index_map start_indices_batching_dims"
        }
        ("get_tuple_element", 1) => "index",
        ("iota" | "dynamic_iota", 1) => "iota_dimension",
        ("map" | "reduce" | "reverse", 1) => "dimensions",
        ("pad", 1) => "edge_padding_high edge_padding_low interior_padding",
        ("reduce_precision", 1) => "exponent_bits mantissa_bits",
        ("reduce_window", 1) => "base_dilations padding window_dilations window_dimensions window_strides",
        ("rng", 1) => "rng_distribution",
        ("rng_bit_generator", 1) => "rng_algorithm",
        ("scatter", 1) => {
            "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices \
             update_window_dims"
        }
        ("scatter", 2) => {
            "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
             scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices update_window_dims"
        }
        ("select_and_scatter", 1) => "padding window_dimensions window_strides",
        ("slice", 1) => "limit_indices start_indices strides",
        ("torch_index_select", 1) => "batch_dims dim",
        ("transpose", 1) => "permutation",
        ("triangular_solve", 1) => "left_side lower transpose_a unit_diagonal",

        ("all_gather", 1 | 2) => "all_gather_dim channel_id replica_groups use_global_device_ids",
        ("all_reduce", 1 | 2) => "channel_id replica_groups use_global_device_ids",
        ("reduce_scatter", 1) => "channel_id replica_groups scatter_dimension use_global_device_ids",
        ("all_to_all", 1 | 2) => "channel_id concat_dimension replica_groups split_count split_dimension",
        ("collective_broadcast", 1) => "channel_id replica_groups",
        ("collective_broadcast", 2) => "channel_id has_dynamic_root replica_groups",
        ("collective_reduce", 1) => "channel_id has_dynamic_root replica_groups use_global_device_ids",
        ("collective_permute", 1) => "channel_id source_target_pairs",
        ("cross-replica-sum", 1) => "replica_groups",
        ("send" | "recv", 1 | 2) => "channel_id channel_type is_host_transfer",

        // Their second versions add a requested accuracy.
        ("cbrt" | "cosine" | "exponential" | "exponential_minus_one" | "log" | "log_plus_one" | "logistic", 2)
        | ("rsqrt" | "sine" | "sqrt" | "tan" | "tanh", 2)
        | (_, 1) => "",
        _ => return None,
    })
}
