"""Importers that convert other formats to SUMO scenarios."""
