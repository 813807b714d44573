"""Passes that know particular ops."""
