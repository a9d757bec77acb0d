"""The acceptance test of a policy with no reward, and the test of demonstrations against an env."""
