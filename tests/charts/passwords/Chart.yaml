apiVersion: v2
name: passwords
version: 1.0.0
