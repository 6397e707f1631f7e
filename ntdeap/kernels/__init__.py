"""The only compiled code. It works on plain arrays and knows nothing of DEAP."""
