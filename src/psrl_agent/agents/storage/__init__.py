"""Saved agents. docs/formats.md describes the file."""
