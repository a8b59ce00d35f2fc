//! The part of a signature that every updating call ends with, checked once for every platform.

use tenon_embedding_index::bags::{Bags, Mode, status_type};
use tenon_ir::ElementType::{F32, I32};
use tenon_ir::TensorType;
use tenon_kernel_api::require;
use tenon_kernel_api::{Call, Result};

use crate::table::Table;

/// Numbered as in `update.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Sgd,
    Adagrad,
    RowwiseAdagrad,
    Adam,
}

impl Rule {
    const NAMES: [(&str, Self); 4] = [
        ("sgd", Self::Sgd),
        ("adagrad", Self::Adagrad),
        ("rowwise_adagrad", Self::RowwiseAdagrad),
        ("adam", Self::Adam),
    ];

    /// How many arrays of state a table has.
    pub fn moments(self) -> usize {
        match self {
            Self::Sgd => 0,
            Self::Adagrad | Self::RowwiseAdagrad => 1,
            Self::Adam => 2,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Optimizer {
    pub rule: Rule,
    pub epsilon: f32,
    /// The multiple of a row that is added to its gradient.
    pub l2_decay: f32,
    /// The share of a row that a step takes off, for each unit of the learning rate.
    pub decoupled_decay: f32,
    /// 0 for none.
    pub max_norm: f32,
    /// In `f64`, since `1 - beta` would lose digits in `f32`.
    pub betas: [f64; 2],
    pub rounds_stochastically: bool,
}

impl Optimizer {
    pub const ATTRIBUTES: &[&str] =
        &["optimizer", "epsilon", "weight_decay", "decay_mode", "max_norm", "beta1", "beta2", "stochastic_rounding"];

    fn read(call: &Call<'_>) -> Result<Self> {
        let number = |name, default, limit: f64| {
            let value = call.number(name)?.unwrap_or(default);
            require!((0.0..limit).contains(&value), "{name} must be at least 0 and below {limit:e}, not {value:e}");
            Ok(value)
        };
        let size = |name, default| number(name, default, 1e38).map(|value| value as f32);
        let is_decoupled = call.choice("decay_mode", &[("l2", false), ("decoupled", true)])?.unwrap_or(false);
        let decay = size("weight_decay", 0.0)?;
        Ok(Self {
            rule: call.required("optimizer", |call, name| call.choice(name, &Rule::NAMES))?,
            epsilon: size("epsilon", 1e-8)?,
            l2_decay: if is_decoupled { 0.0 } else { decay },
            decoupled_decay: if is_decoupled { decay } else { 0.0 },
            max_norm: size("max_norm", 0.0)?,
            betas: [number("beta1", 0.9, 1.0)?, number("beta2", 0.999, 1.0)?],
            rounds_stochastically: call.flag("stochastic_rounding")?,
        })
    }
}

/// `(..., gradient, learning_rate, step, tables..., moments...) -> (tables..., moments..., status)`
#[derive(Clone, Debug)]
pub struct Update {
    pub optimizer: Optimizer,
    pub tables: Vec<Table>,
    /// The exclusive prefix sum of the tables' row counts, then their total. A row's key is its index across all
    /// tables.
    pub(crate) first_keys: Vec<usize>,
    /// The position of the gradient, whose type is for the caller to check.
    pub gradient: usize,
    /// The position of the status among the buffers.
    pub status: usize,
}

impl Update {
    pub fn read(call: &Call<'_>, gradient: usize) -> Result<Self> {
        let optimizer = Optimizer::read(call)?;
        call.expect_operand(gradient + 1, "the learning rate", &TensorType::scalar(F32))?;
        call.expect_operand(gradient + 2, "the step", &TensorType::scalar(I32))?;
        let (first, moments) = (gradient + 3, optimizer.rule.moments());
        let arrays = &call.operands()[first..];
        require!(
            !arrays.is_empty() && arrays.len().is_multiple_of(moments + 1),
            "the tables, and {moments} arrays of moments for each, must follow the step, but {} operands do",
            arrays.len()
        );
        let count = arrays.len() / (moments + 1);
        let tables =
            (0..count).map(|number| Table::read(call, first + number, number, 0)).collect::<Result<Vec<_>>>()?;
        for (position, (number, table)) in (first + count..first + arrays.len()).zip(tables.iter().enumerate().cycle())
        {
            let shape = &[table.rows, table.width][..if optimizer.rule == Rule::RowwiseAdagrad { 1 } else { 2 }];
            call.expect_operand(position, &format!("moments of table {number}"), &TensorType::new(F32, shape))?;
        }
        let aliases: Vec<_> = (0..arrays.len()).map(|result| (first + result, result)).collect();
        call.expect(first + arrays.len(), &[arrays, &[status_type()]].concat(), &aliases)?;

        let mut first_keys = vec![0usize];
        for (number, table) in tables.iter().enumerate() {
            first_keys.push(first_keys[number].saturating_add(table.rows));
        }
        Ok(Self { optimizer, tables, first_keys, gradient, status: first + 2 * arrays.len() })
    }

    /// The positions among the buffers of a table's moments.
    pub(crate) fn moments(&self, table: &Table) -> impl Iterator<Item = usize> + use<> {
        let (buffer, count) = (table.buffer, self.tables.len());
        (1..=self.optimizer.rule.moments()).map(move |moment| buffer + moment * count)
    }
}

/// `(indices, gradient, learning_rate, step, table, moments...) -> (table, moments..., status)`
pub(crate) struct UpdateRows {
    pub bags: Bags,
    pub update: Update,
}

impl UpdateRows {
    pub const TARGET: &str = "tenon_embedding_update_rows";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&[Optimizer::ATTRIBUTES, &["bounds"]].concat())?;
        let update = Update::read(call, 1)?;
        require!(update.tables.len() == 1, "it takes one table, not {}", update.tables.len());
        let bags = Bags::read_single(call, update.tables[0].rows, Mode::read(call)?)?;
        call.expect_operand(1, "the gradient", &TensorType::new(F32, &[bags.lookups, update.tables[0].width]))?;
        Ok(Self { bags, update })
    }
}
