apiVersion: example.com/v1
kind: Pool
metadata:
  name: mail
spec:
  image: registry.example.com/mailer:3
  team: growth
  shipLogs: true
  queues:
    - name: urgent
      workers: 2
    - name: bulk
