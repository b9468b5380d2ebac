"""Games in which a policy picks among each prompt's responses, judged by pairwise preferences."""
