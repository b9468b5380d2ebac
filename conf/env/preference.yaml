kind: preference
