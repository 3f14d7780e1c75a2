"""Colors and HTML templates. Every layer may import this package, so that objects can render themselves."""
