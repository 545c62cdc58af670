"""Arithmetic on symbols, and its translation into vector machine code."""
