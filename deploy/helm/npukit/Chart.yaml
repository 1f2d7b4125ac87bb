apiVersion: v2
name: npukit
description: A KV cache that the inference engines of a cluster share, with an agent on each node
type: application
version: 0.1.0
appVersion: "0.1.0"
annotations:
  licenses: Apache-2.0
