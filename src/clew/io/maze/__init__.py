"""Mazes: block and thin-wall drawings, delimited tables, and micromouse files."""
