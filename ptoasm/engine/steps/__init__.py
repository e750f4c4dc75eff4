"""The steps that statements are lowered to, one module for each kind."""
