"""The neutral types that every other part speaks in: calls, the conversation, events and ports."""
