"""Elevation files, resampled into a local frame."""
