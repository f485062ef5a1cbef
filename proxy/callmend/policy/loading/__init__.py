"""From files to a `Policy`, with every mistake in them reported. Imported only where there is a policy."""
