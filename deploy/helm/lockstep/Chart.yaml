apiVersion: v2
name: lockstep
description: Distributed training that gives the same weights however many workers run or die
type: application
version: 0.12.1
appVersion: 0.12.1
kubeVersion: ">=1.25.0-0"
