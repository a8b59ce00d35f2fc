"""Every use of JAX's private API.

Each function imports what it needs when it is called, so a name that has moved breaks only that function, and the
caller turns the exception into a warning. Whatever replaces a function of JAX goes through `patching`.
"""
