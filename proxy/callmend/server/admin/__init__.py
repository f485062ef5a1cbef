"""What is under /admin: the API for operators, and the dashboard that is built on it."""
