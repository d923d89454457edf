"""Runs on Kubernetes: the runner is a Job, which makes a Job for each training."""
