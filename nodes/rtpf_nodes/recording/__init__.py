"""Recordings: MCAP files from which every message comes back exactly as it was sent."""

from rtpf_nodes.recording.reading import parts_of, read, read_timed
from rtpf_nodes.recording.writing import Writer

__all__ = ["Writer", "parts_of", "read", "read_timed"]
