"""What training a classifier may add: several scales, and attacks."""
