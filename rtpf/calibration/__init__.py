"""Estimating sensors' parameters."""
