"""The pipeline of the proxy, for use inside a Python program."""
