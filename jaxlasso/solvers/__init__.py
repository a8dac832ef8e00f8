"""One loop driver, the solvers that it runs, and the plan that routes a solve."""
