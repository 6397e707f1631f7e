"""The built-in problems. They load through entry points, like any plugin."""
