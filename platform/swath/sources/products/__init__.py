"""Satellite products: a module per family says what each of a product's files holds."""
