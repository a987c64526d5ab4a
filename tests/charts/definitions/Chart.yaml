apiVersion: v2
name: definitions
version: 1.0.0
