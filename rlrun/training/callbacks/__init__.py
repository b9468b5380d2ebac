"""What happens between iterations. Whatever affects results hangs on step counts, never on the clock."""
