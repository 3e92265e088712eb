"""Explanations and HTML pages."""
