"""All that reaches under the interpreter or into another library, each piece with its reason."""
