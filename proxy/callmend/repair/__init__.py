"""Repair changes the spelling of a call, never its meaning."""
