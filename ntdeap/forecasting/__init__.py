"""Forecasting: a tree of lagged values, chosen by how it holds up when it is fed its own forecasts."""
