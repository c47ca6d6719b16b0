apiVersion: v2
name: tierlog
description: A log that speaks Kafka's protocol and keeps its history in object storage
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
