"""A small refund service. See README.md."""
