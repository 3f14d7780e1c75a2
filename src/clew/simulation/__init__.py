"""The episode loop, the environments that it steps, and the metrics that it records."""
