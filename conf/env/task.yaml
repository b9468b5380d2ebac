kind: task
