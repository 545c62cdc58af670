"""Truth: simulated runs of a model."""
