"""Training and scoring on labelled captures, through the agent's own code."""
