"""Replacing a function of JAX in such a way that no change to that function can break a program."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import jax

Function = Callable[..., Any]


def _warn(feature: str, error: Exception) -> None:
    message = f"Tenon runs without {feature}: JAX {jax.__version__} has changed what that relies on ({error!r})"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


@contextlib.contextmanager
def optional(feature: str) -> Iterator[None]:
    """Turns a failure into a warning."""
    try:
        yield
    except Exception as error:
        _warn(feature, error)


def guarded(original: Function, feature: str, attempt: Function) -> Function:
    """Calls `attempt(original, ...)`. If that fails or gives `NotImplemented`, JAX does what it would without Tenon."""

    @wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            result = attempt(original, *arguments, **options)
        except Exception as error:
            # If the program itself is at fault, this raises too, and there is nothing to warn of.
            try:
                result = original(*arguments, **options)
            except NotImplementedError:
                # JAX cannot do it at all here, so an objection to the program says more.
                if isinstance(error, ValueError):
                    raise error from None
                raise
            _warn(feature, error)
        return original(*arguments, **options) if result is NotImplemented else result

    return call


def patch(owner: Any, name: str, feature: str, attempt: Function) -> None:
    setattr(owner, name, guarded(getattr(owner, name), feature, attempt))
