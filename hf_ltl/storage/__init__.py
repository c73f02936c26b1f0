"""Model directories: saving, loading, checkpoints, model cards and the Hub."""
