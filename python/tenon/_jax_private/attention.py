"""Serves `jax.nn.dot_product_attention(implementation="cudnn")` with the plain form, which Tenon runs as one kernel."""

from functools import cache
from typing import Any

import jax
from jax import Array

from tenon._jax_private import backends
from tenon._jax_private.patching import patch


def _plain_form(
    _: Any,
    *arrays: Array | None,
    scale: float,
    mask_type: Any,
    sliding_window_length: int | None,
    return_residual: bool,
) -> Any:
    from jax._src.nn import functions

    device = jax.config.values["jax_default_device"]
    if not backends.is_tenon((device if isinstance(device, jax.Device) else jax.devices(device)[0]).client):
        return NotImplemented
    *operands, query_lengths, key_lengths = arrays
    attend: Any = functions._dot_product_attention_xla
    results = attend(
        *operands,
        is_causal="CAUSAL" in mask_type.name,
        scale=scale,
        q_seqlen=query_lengths,
        kv_seqlen=key_lengths,
        local_window_size=None if sliding_window_length is None else (sliding_window_length - 1, 0),
        return_residual=return_residual,
    )
    # cuDNN's residual has the heads before the queries.
    return (results[0], results[1].swapaxes(1, 2)) if return_residual else results


@cache
def serve_cudnn() -> None:
    from jax._src.nn import functions

    patch(functions, "cudnn_dot_product_attention", "attention that asks for cuDNN", _plain_form)
