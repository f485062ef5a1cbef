"""The parsers behind `only`. Each parses a value before comparing it, and what does not parse is outside."""
