defaults:
  - override /env@_global_.env: text

kind: lm
