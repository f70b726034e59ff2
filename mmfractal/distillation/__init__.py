"""A teacher's weights into a FractalMamba++, without labels. See docs/weights.md."""
