"""The `callmend` command."""
