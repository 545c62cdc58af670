"""Compiled loops over particles. Each row of a particle array is one contiguous state."""
