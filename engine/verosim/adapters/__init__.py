"""Integrations with other frameworks. Each adapter requires the extra with its name."""
