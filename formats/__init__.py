"""Typed parsers for every outside format, each written once."""
