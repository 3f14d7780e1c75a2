"""Storm's explicit model format, DRN."""
