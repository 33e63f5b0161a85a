"""Fast ways to compute the equations. Nothing here changes what a model is."""
