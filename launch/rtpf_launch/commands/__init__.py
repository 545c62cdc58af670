"""Each command's options. A command imports what it needs, so that `--help` stays quick."""
