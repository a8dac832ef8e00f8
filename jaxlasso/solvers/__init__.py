"""Steps, loops, working sets and stopping rules."""
