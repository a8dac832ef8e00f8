"""What is minimised: losses, penalties, and the one test of optimality."""
