"""Plumbing that every part uses. Nothing here knows what a factor is."""
