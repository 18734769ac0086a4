"""Finds the layers of a model that are at fault. docs/locate.md says how."""
