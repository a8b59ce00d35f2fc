//! `tenon bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
use tenon_loader::RunOptions;

use super::{json_text, parse_seconds};
use crate::error::{Error, Result};
use crate::program::{Program, if_supported};
use crate::selection::Selection;
use crate::source::SourceOptions;
use crate::table::{align, count};

const FEWEST_RUNS: usize = 3;
const MOST_RUNS: usize = 10_000_000;
const WARM_UP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: SourceOptions,
    /// A .npy file for the next parameter, or a .npz archive for the next several [default: random arrays]
    #[arg(long, short, value_name = "X.npy")]
    input: Vec<PathBuf>,
    /// The seed of the random arrays
    #[arg(long, default_value_t = 0, conflicts_with = "input")]
    seed: u64,
    /// Time runs for this long
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Time exactly this many runs instead
    #[arg(long, conflicts_with = "seconds", value_parser = clap::value_parser!(u32).range(1..=MOST_RUNS as i64))]
    runs: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(selection: &Selection, options: &Options) -> Result<String> {
    let program = Program::compile(selection.client()?, &options.source, &options.input)?;
    let seed = options.input.is_empty().then_some(options.seed);
    let (first, mut times) = measure(&program, seed, options)?;
    let runs = times.len();
    let statistics = statistics(&mut times);
    let (platform, compile) = (program.client.platform_name(), program.compile_time.as_secs_f64());
    let fallbacks = if_supported(program.executable.fallbacks())?.map(|operations| operations.len());

    if options.json {
        return Ok(json_text(&json!({
            "platform": platform,
            "seed": seed,
            "fallback_count": fallbacks,
            "compile_seconds": compile,
            "first_run_seconds": first,
            "runs": runs,
            "run_seconds": serde_json::Value::from_iter(statistics),
        })));
    }
    let mut rows = vec![
        ["platform".into(), platform.into()],
        ["inputs".into(), seed.map_or("from files".into(), |seed| format!("random, seed {seed}"))],
        ["compile".into(), time_text(compile)],
        ["first run".into(), time_text(first)],
        ["runs".into(), runs.to_string()],
    ];
    rows.extend(statistics.map(|(name, seconds)| [name.into(), time_text(seconds)]));
    if let Some(number @ 1..) = fallbacks {
        let warning = format!("{} on the reference evaluator: see `tenon inspect`", count(number, "operation"));
        rows.push(["slow".into(), warning]);
    }
    Ok(align(&rows))
}

/// The seconds of the first run, and of each run after warming up.
fn measure(program: &Program, seed: Option<u64>, options: &Options) -> Result<(f64, Vec<f64>)> {
    let arguments = seed.map_or_else(|| program.read_arguments(&options.input), |it| program.random_arguments(it))?;
    arguments.iter().try_for_each(|argument| argument.wait())?;
    let arguments: Vec<_> = arguments.iter().collect();
    // Every run must see the same arguments, so none is donated.
    let keep_all = (0..arguments.len()).fold(RunOptions::new(), RunOptions::keep);
    let time_one = || {
        let start = Instant::now();
        program.run(&arguments, &keep_all).map(|_outputs| start.elapsed().as_secs_f64())
    };

    let start = Instant::now();
    let first = time_one().map_err(|error| match (seed, &program.parameters) {
        (Some(_), None) => Error::NoRandomInputs(error.into()),
        _ => error,
    })?;
    while start.elapsed() < WARM_UP {
        time_one()?;
    }

    let (start, mut times) = (Instant::now(), Vec::new());
    let needs_more = |done: usize| match options.runs {
        Some(runs) => done < runs as usize,
        None => done < FEWEST_RUNS || (done < MOST_RUNS && start.elapsed() < options.seconds),
    };
    while needs_more(times.len()) {
        times.push(time_one()?);
    }
    Ok((first, times))
}

/// There is at least one time.
fn statistics(times: &mut [f64]) -> [(&'static str, f64); 6] {
    times.sort_by(f64::total_cmp);
    let quantile = |fraction: f64| {
        let position = fraction * (times.len() - 1) as f64;
        let (below, above) = (times[position.floor() as usize], times[position.ceil() as usize]);
        below + (above - below) * position.fract()
    };
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    let variance = times.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / (times.len() - 1).max(1) as f64;
    [
        ("minimum", quantile(0.0)),
        ("median", quantile(0.5)),
        ("p90", quantile(0.9)),
        ("maximum", quantile(1.0)),
        ("mean", mean),
        ("deviation", variance.sqrt()),
    ]
}

fn time_text(seconds: f64) -> String {
    format!("{:.2?}", Duration::from_secs_f64(seconds))
}
