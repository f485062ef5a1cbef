"""JSON Schema as tools use it: compiled once, asked quickly, and explained in words that a model can act on."""


class SchemaError(ValueError):
    """A schema that cannot be used. The message names the tool, the place and the cause."""
