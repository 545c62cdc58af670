"""The processes of a rig, and what they say to each other."""
