"""Restored imagery: clouds filled from SAR and from other dates."""
