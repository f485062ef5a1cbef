"""One checked request: its codec, with the upstream on one side and the client on the other."""
