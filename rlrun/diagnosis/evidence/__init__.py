"""What a stored run says about its learning, one kind of evidence to a file. Nothing here imports torch."""
