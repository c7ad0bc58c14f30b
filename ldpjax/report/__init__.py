"""Findings as text and as a page."""
