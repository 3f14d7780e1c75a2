"""Readers and writers, in one module or subpackage for each file format. `load` selects the reader."""
