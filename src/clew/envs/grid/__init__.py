"""Grid maps: their layout, states, dynamics, sensors and rendering."""
