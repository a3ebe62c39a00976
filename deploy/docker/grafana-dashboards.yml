apiVersion: 1
providers:
  - {name: lockstep, options: {path: /dashboards}}
