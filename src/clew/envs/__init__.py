"""Build POMDPs from grids, arrays, properties and families. A `World` holds the resulting tasks."""
