apiVersion: platform.example.com/v1
kind: Mailbox
metadata:
  name: alerts
spec:
  retentionDays: 2
