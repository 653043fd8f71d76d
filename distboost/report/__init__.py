"""What a model file holds: as plain facts, and as one self-contained page."""
