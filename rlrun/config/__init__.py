"""The typed config: schema, composition and validation. Nothing here imports torch."""
