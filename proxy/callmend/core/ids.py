"""Names that must be unique and need not be secret. A request takes several, and `secrets` asks the kernel for each."""

import os
import random

_generator = random.Random()  # its own, since a tool may seed the shared one
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_generator.seed)


def unique_hex(size: int) -> str:
    """`size` is in bytes."""
    return _generator.randbytes(size).hex()
