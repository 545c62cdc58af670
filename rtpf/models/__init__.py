"""The models of the ready-made rigs. Each module has a `model`, or a function that builds it."""
