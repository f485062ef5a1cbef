"""Rules on where a value came from: `from`, `links_from` and `after`."""
