"""What turns keep in the store: admission, approvals, writes, the journal, memory and deferred calls."""
