"""The command line, rig files and the supervisor."""
