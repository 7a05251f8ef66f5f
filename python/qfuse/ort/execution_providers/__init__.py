"""Quantizing for one execution provider."""
