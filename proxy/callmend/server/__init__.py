"""Wires the parts into an ASGI application."""
