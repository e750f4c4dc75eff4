"""A partial evaluator: it inlines calls, folds what is constant, and keeps loops and branches."""
