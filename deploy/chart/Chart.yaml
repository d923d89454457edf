apiVersion: v2
name: tabiya
description: Train, serve and rate transformer agents that learn from returns
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
