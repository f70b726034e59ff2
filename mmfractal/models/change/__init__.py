"""The change detector."""
