"""`callmend demo`: the real proxy before a scripted model."""
