"""Models, objectives, episodes and controllers, with their validation. Independent of any domain."""
