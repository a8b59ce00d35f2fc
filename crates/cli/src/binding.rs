//! Which array of the input files goes to which parameter.

use crate::error::{Error, Result};
use crate::numpy::Input;
use crate::table::list;

/// The number of an input, and an array's position in it.
pub type Binding = (usize, usize);

/// The arrays in the order of the parameters that are no tokens. `names` has those of the parameters, if they are
/// known.
pub fn bind(inputs: &mut [Input], names: impl FnOnce() -> Vec<Option<String>>) -> Result<Vec<Binding>> {
    let names = if inputs.iter().any(|input| input.names().is_some()) { names() } else { Vec::new() };
    if names.iter().all(Option::is_none) {
        inputs.iter_mut().try_for_each(refuse_if_ambiguous)?;
        let arrays =
            |(number, input): (usize, &Input)| (0..input.array_count()).map(move |position| (number, position));
        return Ok(inputs.iter().enumerate().flat_map(arrays).collect());
    }

    let paths: Vec<_> = names.iter().map(|name| path_of(name.as_deref().unwrap_or_default())).collect();
    let mut bound: Vec<Option<Binding>> = vec![None; names.len()];
    for (number, input) in inputs.iter().enumerate() {
        let (keys, mut unmatched) = (input.names(), Vec::new());
        for position in 0..input.array_count() {
            let mut free = (0..names.len()).filter(|&it| bound[it].is_none());
            let parameter = match &keys {
                None => free.next(),
                // A key may leave out the name of the argument: `query` stands for `w['query']`.
                Some(keys) => {
                    let path = path_of(keys[position]);
                    (0..2).find_map(|skipped| free.clone().find(|&it| paths[it].get(skipped..) == Some(&path)))
                }
            };
            match parameter {
                Some(parameter) => bound[parameter] = Some((number, position)),
                None => unmatched.extend(keys.as_ref().map(|keys| format!("{:?}", keys[position]))),
            }
        }
        if !unmatched.is_empty() {
            let free = names.iter().zip(&bound).filter(|(_, bound)| bound.is_none()).flat_map(|(name, _)| name);
            let free = list(free.map(|name| format!("{name:?}")));
            let free = if free.is_empty() { "none".into() } else { free };
            return Err(Error::Unmatched { path: input.path().into(), arrays: list(unmatched), free });
        }
    }
    Ok(bound.into_iter().flatten().collect())
}

/// The keys that lead to an array, however they are written: `w['a'][0]`, `w.a.0` or `w/a/0`.
fn path_of(name: &str) -> Vec<&str> {
    name.split(['[', ']', '\'', '"', '.', '/']).filter(|key| !key.is_empty()).collect()
}

/// JAX sorts the keys of a dictionary and NumPy does not. If both orders fit, nothing says which was meant.
fn refuse_if_ambiguous(input: &mut Input) -> Result<()> {
    let Some(keys) = input.names() else { return Ok(()) };
    let mut sorted: Vec<usize> = (0..keys.len()).collect();
    sorted.sort_by_cached_key(|&position| path_of(keys[position]));
    let moved: Vec<_> = sorted.into_iter().enumerate().filter(|(saved, sorted)| saved != sorted).collect();
    let arrays = list(moved.iter().map(|&(saved, _)| format!("{:?}", keys[saved])));
    for &(saved, sorted) in &moved {
        if input.header(saved)?.to_string() != input.header(sorted)?.to_string() {
            return Ok(());
        }
    }
    if moved.is_empty() { Ok(()) } else { Err(Error::Ambiguous { path: input.path().into(), arrays }) }
}
