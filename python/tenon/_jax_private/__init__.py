"""Every use of JAX's private API.

Each function imports what it needs when it is called, so a name that has moved breaks only that function. The caller
turns the exception into a warning. A hook changes nothing for a platform that is not Tenon's.
"""
