"""Puts tabiya on the cluster of the current kube context. docs/chart.md has the options."""
