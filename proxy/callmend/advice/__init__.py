"""Help with writing a policy: a first draft, and what a new one would change."""
