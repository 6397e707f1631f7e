"""The built-in fitness variants and activations. They load through entry points, like any plugin."""
