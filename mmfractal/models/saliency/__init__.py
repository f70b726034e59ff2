"""PGNet, for salient objects."""
