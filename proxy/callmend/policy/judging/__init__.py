"""From a `Policy` and a reply's calls to verdicts. It reads no file, and imports nothing heavy until needed."""
