"""A `Predictor` over HTTP."""
