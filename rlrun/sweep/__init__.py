"""Many runs from one command line: planning, device leases, job isolation and search."""
