"""Calibration from messages: pairing readings with a reference, fitting, and saving."""
