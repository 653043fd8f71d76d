"""The losses: their gradients, links and starting scores."""
