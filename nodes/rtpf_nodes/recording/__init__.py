"""Recordings: MCAP files from which every message comes back exactly as it was sent."""

from rtpf_nodes.recording.reading import read, read_timed
from rtpf_nodes.recording.writing import Writer

__all__ = ["Writer", "read", "read_timed"]
