"""JSON Schema as tools use it: compiled once, asked quickly, and explained in words that a model can act on."""


class SchemaError(ValueError):
    """A schema that cannot be used. The message names the tool, the place and the cause."""


class SchemaLimitError(SchemaError):
    """A schema that is sound, but past a limit."""


class Undecided(Exception):
    """A pattern could not be matched within the limits. This is no mismatch, which `not` would turn into a pass."""
