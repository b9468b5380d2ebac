"""Why a run does not learn: experiments before training, a verdict after it, and the evidence in its files."""
