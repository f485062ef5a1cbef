"""Finds the calls that a model wrote in the text of its reply."""

from callmend.repair.text.scanner import Scanner

__all__ = ["Scanner"]
