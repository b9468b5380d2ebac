# One logit for each response: prompts are only names, so hidden layers have nothing to share.
hidden_sizes: []
