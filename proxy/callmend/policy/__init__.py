"""The operator's policy: reading it, and judging calls by it."""

from callmend.policy.mistakes import PolicyError

__all__ = ["PolicyError"]
