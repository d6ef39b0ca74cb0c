apiVersion: v2
name: nodescope
description: Tells which container is about to be OOM-killed, and whether a config change reached each process
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
