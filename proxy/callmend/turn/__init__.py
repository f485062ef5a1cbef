"""The loop that takes a reply from the model to the client, written once against the neutral types."""
