apiVersion: v2
name: nodeinit
description: The cluster's side of nodeinit, which brings a new node up in the right order
version: "@VERSION@"
appVersion: "@VERSION@"
kubeVersion: ">=1.31.0-0"
