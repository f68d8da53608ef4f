"""Diagnosing leaves from photos."""
