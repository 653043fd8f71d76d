"""Each kind of input, behind the interface in `base`."""
