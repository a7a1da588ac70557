"""Onceward's tools in other agent frameworks. Each module imports only its own framework."""
